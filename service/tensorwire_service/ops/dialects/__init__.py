"""Ops under their home frameworks' names, defaults and result dtypes. None owns a kernel."""
