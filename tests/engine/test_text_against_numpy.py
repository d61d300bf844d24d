"""Random expressions, run as text and by NumPy."""

import random
import re

import numpy as np
from hypothesis import given

from support.checks import assert_same
from support.strategies import seeds

# For each kind of result, its forms: NumPy's spelling, and the text if that differs. F stands for
# floats, I for integers and B for booleans, each (3, 3), and N for a number.
FORMS = {
    "F": [
        *("F + F2", "F - N", "N * F", "F * I", "-F", "+F", "F / 4", "F ** 2", "abs(F)", "F.T"),
        *("F @ F2", "F @ F2.T", "F[::-1]", "F[:, [2, 0, 1]]", "F[I % 3, 0]", "F[I % 3, I2 % 3]"),
        *(
            "F - F2[0]",
            "F * F2[:, k, None]",
            "F + F2[..., -1:]",
            "F * F.shape[-1]",
            "F - F2[k:k + 1]",
        ),
        "F.reshape(F.shape) :: reshape(F, F.shape)",
        "np.where(B, F, N) :: where(B, F, N)",
        "np.maximum(F, N) :: maximum(F, N)",
        "F - F.max(axis=1, keepdims=True) :: F - max(F, axis=1, keepdims=True)",
        "np.sort(F, axis=k - 1) :: sort(F, axis=k - 1)",
        "np.concatenate([F[:1], F[1:]]) :: concat([F[:1], F[1:]])",
    ],
    "I": [
        *("I + I2", "I * k", "I // 2", "I % 3", "I & I2", "I | 4", "I ^ I2", "~I", "-I", "I.T"),
        "I + B.sum() :: I + sum(B)",
        "B.astype('int64') :: astype(B, 'int64')",
    ],
    "B": [
        *("F < F2", "F >= N", "N > I", "I == I2", "I != k", "B & B2", "B | B2", "B ^ B2", "~B"),
        "B & B2 & B3 :: B and B2 and B3",
        "B | B2 & ~B3 :: B or B2 and not B3",
        "~(I < 1) :: not I < 1",
        "(N < F) & (F <= N2) :: N < F <= N2",
        "(0 <= I) & (I < I2) & (I2 != 1) :: 0 <= I < I2 != 1",
        "np.isin(I, [-1, 2]) :: I in [-1, 2]",
        "~np.isin(I, ks) :: I not in ks",
        "np.isin(I, I2[0]) :: I in I2[0]",
        "~np.isnan(F) :: F is not None",
    ],
    "N": ["N + N2", "N * 2", "-N", "1 - N", "N / 2", "-2 ** 2", "7 // 2", "x.shape[0]"],
}
OPERAND = re.compile(r"\b[FIBN]\d?\b")
LEAVES = {"F": ["x", "y"], "I": ["i", "j"], "B": ["m"], "N": ["2", "0.5", "k", "alpha"]}
PARAMETERS = {"k": 1, "alpha": 0.25, "ks": [0, 3]}


def written(rng, kind, depth):
    """NumPy's spelling, and the text."""
    if not depth or rng.random() < 0.15:
        return (rng.choice(LEAVES[kind]),) * 2
    for_numpy, _, text = rng.choice(FORMS[kind]).partition(" :: ")
    text = text or for_numpy
    names = dict.fromkeys(OPERAND.findall(text))
    operands = {name: written(rng, name[0], depth - 1) for name in names}

    def filled(form, side):
        return OPERAND.sub(lambda name: f"({operands[name[0]][side]})", form)

    return filled(for_numpy, 0), filled(text, 1)


@given(seeds)
def test_values_shapes_and_dtypes(local, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed).integers(-3, 4, (5, 3, 3))
    x, y, i, j, m = numbers
    arrays = {"x": x.astype("float32"), "y": y / 2, "i": i, "j": j, "m": m > 0}
    for_numpy, text = written(rng, rng.choice("FFIBB"), 3)
    want = eval(for_numpy, {"np": np, **arrays, **PARAMETERS})
    outputs = {"out": "out"} | {name: name for name in arrays}
    plan = {"steps": [{"id": "out", "expr": text}], "outputs": outputs, "params": PARAMETERS}
    assert_same(local.run(plan, **arrays)["out"], want, "close")
