"""Finds integers and strings among others."""
