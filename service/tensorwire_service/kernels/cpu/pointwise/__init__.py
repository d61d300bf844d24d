"""Elementwise work: a small interpreter over cache-sized blocks, whose instructions are loops.

`operations` defines each instruction on vectors, and `loops` emits them. `operands` lays each
input out as blocks, by `moves`, and `interpreter` runs a formula on those.

softmax and its kin use the same vectors: `recipes` defines them, `sweeps` emits their loops, and
`lanes` runs those, with `turning` for lanes that would not fill a vector.
"""
