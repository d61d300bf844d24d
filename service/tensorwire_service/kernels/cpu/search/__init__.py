"""Finds each query's best rows exactly, while scoring few of them.

A table is read in blocks of 64 rows. A fast product (`tiles`) with the block's int8 copy
(`index`), or else with its rows as float32, gives each score an interval (`bounds`). Rows whose
interval still reaches the best k are kept (`heaps`), and only those get their true score
(`exact`). `sifting` does that for one block, and `scan` and `passes` for a whole table, with the
queries of many callers (`parts`) at once. The way in is `choosing`.
"""
