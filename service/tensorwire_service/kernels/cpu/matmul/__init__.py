"""Matrix products, and the fused kernels that consume a product a tile at a time."""
