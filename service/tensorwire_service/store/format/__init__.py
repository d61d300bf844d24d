"""The files of a generation: its manifest, its schema and its columns."""
