"""Receive the ADIOS2 stream of an unchanged Delta generator.

`feed` cuts the stream's steps into chunks. It gets them from `reader`, which runs ADIOS2 in
`_delta_process`.
"""
