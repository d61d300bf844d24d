"""Reductions by group, distinct entries, positions and repeats."""

import tempfile

import numpy as np
import pandas as pd
import torch

from measuring import THREADS
from tensorwire import column
from tensorwire_service import Embedded

from .racing import MEDIUM, SHORT, race, tensor, tw, workload

# The peers add halves in halves, and pandas cannot index by them.
_WIDE = ("float32", "int64")
_folder = tempfile.TemporaryDirectory()
_store = Embedded(_folder.name, THREADS)


def _with_pandas(case, call):
    case.calls["pandas"] = call
    return case


def by_group(draw, how, groups, *widths):
    x = draw.tensor(*widths)
    groups = min(groups, len(x) // 2)
    ids = draw.rng.permutation(len(x)) % groups
    frame, shape = pd.DataFrame(x), (groups, *x.shape[1:])

    def numpy():
        if how in ("max", "min"):
            out = np.full(shape, x.min() if how == "max" else x.max())
            getattr(np, f"{how}imum").at(out, ids, x)
            return out
        totals = np.bincount(ids, x)
        return totals / np.bincount(ids) if how == "mean" else totals

    def pytorch():
        terms = tensor(x).double() if how == "mean" and x.dtype.kind == "i" else tensor(x)
        out, places = terms.new_zeros(shape), tensor(ids).view(-1, *[1] * len(widths))
        if how in ("max", "min"):
            return out.scatter_reduce_(
                0, places.expand(x.shape), terms, f"a{how}", include_self=False
            )
        out.index_add_(0, tensor(ids), terms)
        return out / tensor(ids).bincount().view(-1, *places.shape[1:]) if how == "mean" else out

    case = race(
        x,
        lambda: getattr(tw, f"segment_{how}")(x, ids),
        None if widths else numpy,
        pytorch,
        digits=2,
    )
    return _with_pandas(case, lambda: frame.groupby(ids).agg(how).to_numpy().reshape(shape))


def _factorized(x):
    inverse, values = pd.factorize(x, sort=True)
    return values, inverse, np.bincount(inverse)


def unique(draw, distinct):
    x = draw.tensor(whole_range=True)
    x = draw.rng.choice(x[:distinct], len(x)) if distinct else x
    options = {"return_inverse": True, "return_counts": True}
    case = race(
        x,
        lambda: tw.unique(x),
        lambda: np.unique(x, **options),
        lambda: tensor(x).unique(**options),
    )
    return _with_pandas(case, lambda: _factorized(x))


def unique_text(draw, distinct, is_stored):
    codes = draw.rng.integers(0, distinct, draw.entries // 4)
    text = pd.Series([f"https://example.com/{each * 7919:x}" for each in codes.tolist()])
    if is_stored:
        _store.tables.put("words", {"text": text})
    given = column("words", "text") if is_stored else text
    case = race(codes, lambda: _store.unique(given), essence=lambda result: result[1:])
    return _with_pandas(case, lambda: _factorized(text))


def nonzero(draw, share):
    x = draw.tensor()
    x[draw.rng.random(len(x)) > share] = 0
    return race(
        x, lambda: tw.nonzero(x), lambda: np.flatnonzero(x != 0), lambda: tensor(x).nonzero()[:, 0]
    )


def argwhere(draw):
    x = draw.tensor(MEDIUM)
    x[draw.rng.random(x.shape) > 0.1] = 0
    return race(x, lambda: tw.argwhere(x), lambda: np.argwhere(x), lambda: tensor(x).nonzero())


def searchsorted(draw, entries):
    values, x = draw.tensor(whole_range=True), tw.sort(draw.values(entries, whole_range=True))
    return race(
        values,
        lambda: tw.searchsorted(x, values),
        lambda: np.searchsorted(x, values),
        lambda: torch.searchsorted(tensor(x), tensor(values)),
    )


def repeat(draw, times, *widths):
    x = draw.tensor(*widths)
    repeats = times or draw.rng.integers(0, 5, len(x))
    return race(
        x,
        lambda: tw.repeat(x, repeats, axis=0),
        lambda: np.repeat(x, repeats, 0),
        lambda: tensor(x).repeat_interleave(times or tensor(repeats), 0),
    )


FAMILIES = {
    "Groups": {
        **{
            f"segment_mean of {kind}, {groups:,} groups": workload(
                by_group, "mean", groups, *widths, dtypes=_WIDE
            )
            for kind, widths in (("numbers", []), ("rows", [SHORT]))
            for groups in (10, 10_000, 1_000_000)
        },
        "segment_sum of long rows": workload(by_group, "sum", 100, MEDIUM, dtypes=_WIDE),
        "segment_max of numbers": workload(by_group, "max", 1000, dtypes=_WIDE),
        "segment_min of rows": workload(by_group, "min", 1000, SHORT, dtypes=_WIDE),
        "unique of 100": workload(unique, 100, dtypes=_WIDE),
        "unique of 100,000": workload(unique, 100_000, dtypes=_WIDE),
        "unique of any": workload(unique, None, dtypes=_WIDE),
        **{
            f"unique of {count:,} {kind} strings": workload(
                unique_text, count, kind == "stored", dtypes=["int64"]
            )
            for kind in ("stored", "sent")
            for count in (100, 100_000)
        },
    },
    "Positions and repeats": {
        "nonzero, half": workload(nonzero, 0.5),
        "nonzero, few": workload(nonzero, 0.001),
        "argwhere": workload(argwhere),
        "searchsorted in 100": workload(searchsorted, 100, dtypes=_WIDE),
        "searchsorted in 1,000,000": workload(searchsorted, 1_000_000, dtypes=_WIDE),
        "repeat 3 times": workload(repeat, 3),
        "repeat by counts": workload(repeat, None),
        "repeat rows by counts": workload(repeat, None, SHORT),
    },
}
