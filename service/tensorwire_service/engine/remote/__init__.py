"""Work that runs in another process: the GPU worker and the shards."""
