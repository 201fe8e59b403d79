"""Tables in text files.

`layout`, `preamble` and `numbers` read a table of samples for `formats.text_table`. `csv_table`
reads the small tables that describe channels, for `channel_tables`.
"""
