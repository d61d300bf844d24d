"""Everything about a search that is not a kernel.

An op describes its search as `SearchParams`, and returns a `SearchRequest` to the engine. The
engine makes a `SearchTask` of it, whose collector holds the results. The `planner` decides where
the table is scanned, and `merge` joins what shards found in ranges of rows.

These three stay apart because they live in different places: only the params can be sent to another
process, only the request knows the op, and a task holds memory, which is reserved when it runs.
"""
