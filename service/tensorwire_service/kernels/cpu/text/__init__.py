"""The kernels for text. Every other op runs on its codes."""
