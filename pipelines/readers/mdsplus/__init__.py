"""The client of an MDSplus server, which `formats.mdsplus` and the watch of a tree use.

`connection` asks one question at a time, `signals` asks those that make up one signal, and
`fetching` brings a shot's signals over several connections into a temporary file.
"""
