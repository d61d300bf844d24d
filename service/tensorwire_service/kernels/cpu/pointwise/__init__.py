"""Elementwise work: a small interpreter over cache-sized blocks, whose instructions are loops.

`operations` defines each instruction on vectors, and `loops` emits them. `operands` lays each
input out as blocks, by `moves`, and `interpreter` runs a formula on those. `drivers` has the
copies and casts that the other families use.
"""
