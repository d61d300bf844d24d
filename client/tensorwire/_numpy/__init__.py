"""NumPy's functions on references, written with the ops. Importing this registers them.

Each gives NumPy's values, shapes and dtypes, though neither rank nor dtype is known until the plan
runs. A function lists only the arguments that it supports, in NumPy's order.
"""

from . import creation, elementwise, products, reductions, searching, shapes

__all__ = ["creation", "elementwise", "products", "reductions", "searching", "shapes"]
