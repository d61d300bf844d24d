"""The formats that the SDK speaks. The service reads and writes them with the same code."""
