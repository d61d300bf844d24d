"""Shares a loop among the pool's threads."""
