"""Splits a scan by rows over other processes, and merges their answers into the exact one.

A score depends on its query, row and bias alone, so it does not matter who computes it. A shard
keeps no state but caches: each call names the version and the rows, and any shard can answer it.
"""
