"""What TensorFlow Fold could not do: stack a sequence of unknown length, and pipe it on."""

import numpy as np

from tensorwire import Client, Pipeline


def stack_then_pipe(tw: Client, sequence: list[list[float]], weights: np.ndarray):
    p = Pipeline()
    stacked = p.sequence_stack(p.input("sequences"))  # (N, 5)
    p.output(classes=p.argmax(stacked @ weights, axis=1))

    return tw.run(p, sequences=[sequence])["classes"]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print(stack_then_pipe(Client(), rng.normal(size=(7, 5)).tolist(), rng.normal(size=(5, 3))))
