"""softmax, its kin and cumsum, each as a few sweeps over a fiber.

`recipes` defines them, `sweeps` emits their loops, and `drivers` runs those. `transposed` handles
fibers that would not fill a vector.
"""
