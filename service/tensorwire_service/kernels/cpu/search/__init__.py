"""Finds each query's best rows exactly, while scoring few of them.

A table is read in blocks of 64 rows. A fast product (`tiles`) with the block's int8 codes
(`quantizer`), or else with its rows as float32, gives each score an interval (`bounds`). Rows whose
interval reaches the threshold become candidates (`collector`), and only those get their true score
(`exact`). `block_scan` does that for one block, and scores it at once if much is `undecided`.
`runs` takes each thread through the table, and scores the rows that a filter keeps without their
blocks where that `costs` less. `passes` runs all this for the queries of many callers at once.
"""
