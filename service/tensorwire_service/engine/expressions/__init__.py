"""Expressions written as text: read by `ast`, never run, and turned into steps."""
