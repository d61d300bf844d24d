"""Tables and stored plans, as files under the data folder.

A table is a pointer to its current generation. A generation is a folder with a manifest, a set of
files for each column, and a write-ahead log (WAL). A put or a compaction publishes a new one. A
mutation appends to the WAL patches for the columns that it changes, and a new manifest if it adds
or drops any. Readers replay the patches onto copy-on-write buffers of the columns' files.
"""
