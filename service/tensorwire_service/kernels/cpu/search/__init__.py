"""Finds each query's best rows exactly, while scoring few of them.

A table is read in blocks of 64 rows. A fast product (`tiles`) with the block's int8 codes
(`quantizer`), or else with its rows as float32, gives each score an interval (`bounds`). Rows whose
interval reaches the threshold become candidates (`collector`), and only those get their true score
(`exact`). `block_scan` has that loop, and `passes` runs it for the queries of many callers at once.
"""
