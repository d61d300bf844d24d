"""NumPy's products of vectors and matrices."""

from collections import Counter
from typing import Any

import numpy as np

from .. import ops
from .support import flat, implements, zero_of

implements(np.dot)(lambda a, b: ops.matmul(a, b, batched=False))
implements(np.inner)(lambda a, b: ops.matmul(a, ops.transpose(b), batched=False))
implements(np.vdot)(lambda a, b: flat(a) @ flat(b))
implements(np.outer)(lambda a, b: flat(a)[:, None] * flat(b))


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any) -> Any:
    return ops.cast_like(ops.sum(ops.multiply(x1, x2), axis=-1), zero_of(x1) * zero_of(x2))


@implements(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        raise TypeError("np.einsum has no ellipsis, and no letter twice in a term, in a plan")
    if not arrow:
        output = "".join(sorted(c for c, count in Counter("".join(terms)).items() if count == 1))
    given = [ops.ensure_rank(x, rank=len(term)) for x, term in zip(operands, terms, strict=True)]
    result, letters = given[0], terms[0]
    for place in range(1, len(terms)):
        needed = output + "".join(terms[place + 1 :])
        result, letters = _contract(result, letters, given[place], terms[place], needed)
    if spare := [axis for axis, letter in enumerate(letters) if letter not in output]:
        result = ops.cast_like(ops.sum(result, axis=spare), result)
    return _arranged(result, "".join(c for c in letters if c in output), output)


def _contract(x: Any, left: str, y: Any, right: str, needed: str) -> tuple[Any, str]:
    """Multiply two terms. One letter that they share and nothing else needs is summed by matmul."""
    letters = "".join(dict.fromkeys(left + right))
    inner = [c for c in left if c in right and c not in needed][-1:]
    if not inner:
        return _arranged(x, left, letters) * _arranged(y, right, letters), letters
    # A space stands for an axis of size 1, which is dropped afterwards.
    row = next((c for c in reversed(left) if c not in right), " ")
    column = next((c for c in reversed(right) if c not in left), " ")
    batch = "".join(c for c in letters if c not in (*inner, row, column))
    product = _arranged(x, left, batch + row + inner[0])
    product = product @ _arranged(y, right, batch + inner[0] + column)
    kept = tuple(0 if c == " " else slice(None) for c in (row, column))
    return product[(..., *kept)], (batch + row + column).replace(" ", "")


def _arranged(x: Any, letters: str, wanted: str) -> Any:
    """Order the axes as `wanted`, with an axis of size 1 for each letter that `x` lacks."""
    axes = [letters.index(c) for c in wanted if c in letters]
    x = x if axes == sorted(axes) else ops.transpose(x, axes=axes)
    for axis, letter in enumerate(wanted):
        x = x if letter in letters else ops.expand_dims(x, axis)
    return x
