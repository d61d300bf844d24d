"""Choices that need more than a lane's own entries: under a mask, or from a product's tiles."""
