"""Everything about a search that is not a kernel.

An op describes its search as `SearchParams`, and returns a `SearchRequest` to the engine. The
`planner` decides where and how the table is scanned, and gives a `SearchTask`. The task's collector
holds the results, and `merge` joins those that shards found in ranges of rows.
"""
