"""Elementwise work: a small interpreter over cache-sized blocks, whose instructions are loops.

`operations` defines each instruction on `vectors`, and `loops` compiles them. A `formula` lists
instructions, `operands` lays each input out as blocks, and `interpreter` runs the two together.
"""
