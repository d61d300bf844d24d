"""Derived from the op declarations and from the blocking client, by `make generate`."""
