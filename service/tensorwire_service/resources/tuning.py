"""The sizes at which work is cut up, or goes another way. They were found by measurement.

Code reads `TUNING` at each use. Tests lower its fields, so that small inputs take the paths of
large ones. A cost is in bytes moved, or the equivalent in time.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    # Threads share work from this cost on, in chunks of about the second.
    split_cost: int = 8 << 20
    chunk_cost: int = 16 << 20
    # A costlier chunk is cut again. The slowest loops take a few tenths of a second over this.
    max_chunk_cost: int = 32 << 20
    # A band of rows with more items is cut across.
    max_band_items: int = 1 << 18
    # Threads share a segment's columns in groups of this many.
    column_group: int = 64
    # The system takes a few tenths of a second to supply this much fresh memory.
    fresh_bytes: int = 128 << 20
    # NumPy passes take so many entries at a time, so that their temporaries stay in the cache.
    stretch: int = 1 << 17

    # A call runs from a graph of its kernels once so many have had the same layout.
    calls_before_capture: int = 2

    # The few blocks of this size that an instruction touches fit in the first-level cache.
    formula_block: int = 512
    # A single instruction leaves nothing in the cache, so longer blocks save calls.
    instruction_block: int = 2048
    # Operands and a result of this size do not stay in the caches, so the result bypasses them.
    streamed_bytes: int = 16 << 20
    # NumPy copies fewer bytes than this sooner than our loops start.
    min_tiled_copy_bytes: int = 128 << 10
    copy_tile_bytes: int = 32 << 10
    # A tile that is transposed has so many lines, of so many bytes.
    transposed_lines: int = 64
    transposed_line_bytes: int = 512
    # Segments are transposed in bands of so many rows, which fill whole cache lines.
    transposed_band_rows: int = 256

    # A softmax tile has at most so many columns, and takes segments until it has so many items.
    sweep_tile_columns: int = 1024
    sweep_tile_items: int = 512
    # A larger segment is cut into pieces. Only the shape decides the cuts, and so the result.
    max_sweep_items: int = 1 << 20
    # From this length, or this many columns, fibers fill vectors without being transposed.
    min_swept_length: int = 48
    min_swept_columns: int = 8
    # A transposed tile takes segments until it has so many items. One segment may have the second.
    transposed_sweep_items: int = 3000
    max_transposed_sweep_items: int = 1 << 17

    # A long segment is reduced in pieces of so many items, but of at least so many rows.
    reduce_piece_items: int = 1 << 16
    reduce_piece_rows: int = 1 << 10
    # The loops have room for no more columns than this default.
    reduce_tile_columns: int = 1024
    # A formula that is reduced is computed so many bytes at a time, but a fiber's piece at once.
    deferred_tile_bytes: int = 16 << 10

    # Rows are reduced by group in pieces of so many items, if the running results fit the second.
    group_piece_items: int = 1 << 18
    group_pieces_bytes: int = 4 << 20
    # Groups are reduced a range at a time if their running results would take more than this.
    group_state_bytes: int = 16 << 20
    # Rows of so many floats are sorted into bags instead, if there is at most a stretch of them.
    group_bag_row_items: int = 256
    # `unique` sorts fewer entries than this. It hashes while at most one in the second is new.
    min_hashed_entries: int = 256
    entries_per_hashed_key: int = 8
    # Its hash table starts with room for the first, a power of two, and ends with the second.
    min_hashed_keys: int = 1 << 9
    max_hashed_keys: int = 1 << 21
    # Python sorts a dictionary of this size before the kernels have started.
    python_sorted_bytes: int = 16 << 10

    # Short fibers are sorted in batches of up to so many items, and threads share a longer fiber.
    sort_batch_items: int = 1 << 18
    shared_sort_length: int = 1 << 18
    # NumPy's slowest sort, the stable one, takes about half a second over the largest bucket.
    max_bucket: int = 1 << 22
    # A usual bucket fits the second-level cache.
    usual_bucket: int = 1 << 15
    bucket_bin_bits: int = 16

    # Heaps are fastest for top k while they keep at most one entry in this many.
    heap_share: int = 128
    # A larger heap leaves the cache, and one call that fills it could take seconds.
    max_heap: int = 1 << 15
    # Under a mask, a heap this small is faster than copying and sorting at any length.
    small_masked_heap: int = 16
    # Heaps finish this many entries before any other way has started.
    small_topk_items: int = 1 << 11
    # Threads share a longer fiber in pieces.
    topk_piece: int = 1 << 20
    # Fusing top k into a product pays while it keeps at most one column in this many.
    fused_topk_share: int = 64

    # A product's tile is a megabyte of float32, which stays in the second-level cache.
    product_tile_items: int = 1 << 18
    # BLAS is near its full speed on a square of this side.
    product_tile_side: int = 256
    # One call of NumPy does at most so many, which takes a few tenths of a second at the worst.
    float_multiplications: int = 1 << 30
    integer_multiplications: int = 1 << 26
    # With this many columns for each row, a product is of a few queries with a table.
    flip_ratio: int = 16
    # Converting integers to floats for BLAS pays once each entry is used this often.
    integer_blas_side: int = 16
    # For fewer multiplications of integers, choosing a route takes longer than the product.
    min_routed_multiplications: int = 1 << 15

    # A column with fewer entries or rows is scanned sooner than a request can change threads.
    min_shared_entries: int = 1 << 19
    min_shared_rows: int = 1024
    # A column with fewer entries is scanned in less time than a call to the shards takes.
    min_sharded_entries: int = 1 << 25
    # A shard's call is overdue after this long, and after this many times the slowest answered.
    shard_overdue_seconds: float = 2
    shard_overdue_factor: float = 4
    # The quantized index of narrower rows would be no smaller than the rows.
    min_quantized_width: int = 8
    # A search for more results runs alone, since it would delay the others in a shared scan.
    max_shared_k: int = 4096
    # A search for this many results or fewer never sorts all rows.
    small_search_k: int = 256
    # A search whose filter leaves at most this share of a scan's cost joins no shared scan.
    narrow_share: float = 1 / 8
    # The cost of reading a filter's rows one by one is multiplied by this.
    kept_rows_factor: float = 1
    # A range search starts with room for so many rows, and for the second more for each query.
    range_rows: int = 1 << 17
    range_rows_a_query: int = 16
    # A filter that differs by query is computed about so many entries at a time. Unless it is
    # narrow, it is computed for at least the second number of queries, which then share a pass.
    mask_entries: int = 1 << 20
    full_pass_queries: int = 32
    # More queries in a pass would save no time on each, and keep the first of them waiting longer.
    max_pass_queries: int = 256
    # A thread takes at least this many blocks at a time.
    min_run_blocks: int = 8
    # Each query has room for this many more pending rows. With less, rows are scored needlessly.
    spare_candidates: int = 256
    # In a search by sorting, queries share a reading of the table up to this many keys.
    max_sorted_keys: int = 1 << 22

    # A worker keeps this many stored columns open. Their files stay well within `max_mappings`.
    open_columns: int = 4096
    # This is three quarters of Linux's default vm.max_map_count. Past that limit, malloc fails too.
    max_mappings: int = 49_152
    # Manifests of this size describe some 20,000 columns, and take eight times as much once parsed.
    min_manifest_cache_bytes: int = 4 << 20
    # A smaller array is copied sooner than it is mapped copy-on-write.
    min_mapped_copy_bytes: int = 64 << 10
    # An index that can be updated has room for at least this many more entries.
    min_spare_index_entries: int = 1024
    # Replay reads about so many bytes of patches at a time, and places so many ragged entries.
    replay_bytes: int = 1 << 20
    replay_entries: int = 1 << 16
    # Text is encoded in runs of at least so many entries, or so many bytes of distinct strings.
    dictionary_run_entries: int = 1 << 16
    dictionary_run_bytes: int = 1 << 20
    # A larger hash table for a dictionary lies in a scratch file.
    max_dictionary_slots: int = 1 << 18
    # A large write or an export goes in pieces of at most about so many bytes, and so many rows.
    piece_bytes: int = 8 << 20
    piece_rows: int = 1 << 16
    # A write holds a column's new values in memory up to this size, and beyond it in a file.
    max_held_bytes: int = 256 << 20
    # A delete that changes this much of a dense column's pages logs only which rows go where.
    min_move_bytes: int = 64 << 10
    # A table is compacted once its score reaches this.
    compaction_score: float = 1
    # Less waste than this is not worth a compaction's dozen syncs.
    min_compaction_waste: int = 16 << 10
    # A compaction copies concurrent writes in batches of about this size.
    catch_up_bytes: int = 2 << 20
    # A failed compaction or index build is retried after this long. The index's pause then doubles.
    compaction_retry_seconds: float = 5
    index_retry_seconds: float = 1
    # A retired generation is spared for this long after a restore has written to it.
    restore_seconds: float = 300
    # Comparing so many keys in a row takes as long as hashing one anew.
    keys_scanned_per_probe: int = 32

    # A filter that treats each row by itself reads about so many bytes of its columns at a time.
    filtered_bytes: int = 64 << 20

    # A scrape measures tables for this long. The others keep their last figures until their turn.
    scrape_seconds: float = 0.1

    # JSON is parsed at once up to this size. Longer text is parsed in runs of the second.
    short_json_bytes: int = 1 << 18
    json_run_bytes: int = 1 << 16


TUNING = Tuning()
