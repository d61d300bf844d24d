"""What TensorFlow Fold could not do: stack a sequence of unknown length, and pipe it on."""

import numpy as np

from tensorwire import Client, ops, pipeline


@pipeline
def stack_then_pipe(sequences, weights):
    return (ops.sequence_stack(sequences) @ weights).argmax(axis=1)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    sequence, weights = rng.normal(size=(7, 5)).tolist(), rng.normal(size=(5, 3))
    print(Client().run(stack_then_pipe, sequences=[sequence], weights=weights))
