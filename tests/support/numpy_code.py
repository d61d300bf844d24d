"""Pieces of NumPy code in `a` and `b`, and a way to run one on arrays and as a plan."""

import warnings

import numpy as np

from tensorwire import pipeline


def _lines(text):
    return [piece.strip() for line in text.strip().splitlines() for piece in line.split(";")]


def _calls(names, *arguments):
    return [f"np.{name}({each})" for name in names.split() for each in arguments]


_SYMBOLS = "+ - * // % == != < <= > >="
_AXES = ("a", "a, axis=0", "a, -1", "a, axis=1, keepdims=True", "a, keepdims=True")

# On small whole numbers and halves these round nothing, so they may feed any other piece.
EXACT = [
    *(f"a {symbol} {y}" for symbol in _SYMBOLS.split() for y in ("b", 2, 0.5)),
    *(f"a {symbol} b" for symbol in "&|^"),
    *_calls("add subtract multiply floor_divide remainder maximum minimum", "a, b", "1, a"),
    *_calls("equal not_equal less less_equal greater greater_equal fmax fmin", "a, b"),
    *_calls("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", "a, b"),
    *_calls("negative positive abs fabs floor ceil trunc fix rint round around sign square", "a"),
    *_calls("invert logical_not isnan isinf isfinite isposinf isneginf copy ravel", "a"),
    *_calls("sum max min amax amin any all argmax argmin count_nonzero ptp", *_AXES),
    *_calls("nansum nanmax nanmin", *_AXES),
    *_calls("sum max any", "a, axis=(0, 1)", "a, axis=(0, -1), keepdims=True"),
    *_calls("cumsum sort flip", "a", "a, 0", "a, axis=-1", "a, axis=None"),
    *_calls("squeeze", "a[:1]", "a[:1], 0"),
    *_calls("zeros_like ones_like", "a", "a, dtype=bool", "a, b.dtype"),
    *_calls("transpose matrix_transpose fliplr flipud atleast_1d atleast_2d diff", "a"),
    *_calls("triu tril diag diagonal trace", "a", "a, 1", "a, -1"),
    *_calls("concatenate stack vstack hstack column_stack", "[a, b]"),
    *_calls("dot inner vdot outer matmul vecdot append isin", "a, b", "a, b.T"),
    *_calls("union1d setdiff1d intersect1d isclose allclose", "a, b"),
    *_calls("unique argwhere flatnonzero size ndim", "a"),
    *_lines("""
        -a; +a; ~a; abs(a); 3 - a; (a * 1) ** 2; a & 6; a @ b.T; np.float32(2) * a; np.int8(3) + a
        a * [0.5]; a * np.ones(1); a.T; a.mT; a.copy(); a.flatten(); a.ravel(); a.squeeze()
        a[0]; a[-1]; a[1:]; a[::-1]; a[:, 0]; a[..., -1]; a[None]; a[:, None]; a[..., None, :]
        a[[0, 0]]; a[:, [0, -1]]; a[[0], [-1]]; a[0, :, [0, 1]]; a[..., [1, 0]]; a[:, [0], 0]
        a[[[0], [1]], [0, 1]]; a[None, [0], 1:]; a[[0, 1], ..., [0, 1]]; a[:, [0], None, [1]]
        a[a > 0]; a[b > 0]; a[:, a[0] > 0]; a[a[:, 0] > 0, 1:]; a[np.nonzero(b)]; a[a.argmin(0)]
        a[: a.shape[0] // 2]; a[a.shape[0] - 1]; a[np.arange(a.shape[0], like=a), a.argmax(1)]
        a * a.shape[0]; a + a.size; a - a.ndim; a * (a.shape[-1] / 2); a * np.abs(a.shape[0])
        a.reshape(-1); a.reshape(a.shape[0], -1); a.reshape((1, -1)); np.reshape(a, b.shape)
        a.reshape(a.shape[:-1] + (1, -1)); a.reshape((1,) + a.shape); a.reshape(a.shape[:2] + (-1,))
        a.transpose(1, 0); a.transpose((2, 0, 1)); a.swapaxes(0, -1); np.moveaxis(a, -1, 0)
        np.moveaxis(a, 0, 1); np.expand_dims(a, 1); np.broadcast_to(b, (2,) + b.shape)
        a.astype(np.float32); a.astype(bool); a.astype(int); a.astype(b.dtype); a.astype(float)
        a.sum(1); a.max(axis=0); a.min(); a.any(-1); a.all(); a.cumsum(); a.argmax(); a.argmin(1)
        a.sum(0, where=b > 0); a.max(-1, initial=1); a.min(initial=1)
        a.sum(dtype=np.float32); a.clip(0, 1); a.clip(max=1); np.clip(a, b, 2); a.round(); a.dot(b)
        a.argsort(kind="stable"); np.argsort(a, axis=None, stable=True); np.partition(a, 0)[..., 0]
        np.take_along_axis(a, a.argpartition(0), -1)[..., 0]; a.take([0, 1]); a.diagonal()
        np.take(a, [5], axis=0, mode="wrap"); np.compress([False, True], a, axis=0); a.trace()
        a.repeat(2); np.repeat(a, [1, 2], axis=0); np.tile(a, 2); np.tile(a, (2, 1, 2))
        np.roll(a, 1); np.roll(a, -2, axis=0); np.diff(a, 2, axis=0); np.divmod(a, 2)
        np.concatenate([a, b], axis=None); np.stack([a, b], -1); np.append(a, 1.0)
        np.hstack([a, 1])
        np.where(a > 0, a, b); np.where(a, 1, 0.5); np.where(a > 0)[0]; a.nonzero()[-1]
        np.select([a > 1, a > 0], [a, b > 0], 7)
        np.isin(a, [1, 2], invert=True); np.full_like(a, 2.5)
        np.nan_to_num(a, posinf=9, neginf=-9); np.unique(a, True, True, True)
        np.searchsorted(np.sort(a.ravel()), b); np.sort(a.ravel()).searchsorted(b, side="right")
        np.digitize(a, [0, 1, 2]); np.digitize(a, [2, 1, 0], right=True); np.bincount(abs(a))
        np.bincount(abs(a), b, minlength=5); np.unravel_index(a.argmax(), a.shape)[0]
        np.unravel_index(a.argmin(), (4, 16)); np.histogram(a, 4, (-2, 2))
        np.histogram(a, [0, 1, 3])
        np.arange(a.size, like=a); np.arange(1, a.size, 2, dtype=np.float32, like=a)
        np.zeros(2, like=a); np.ones((a.size, 2), a.dtype, like=a)
        np.full(2, a.max(), like=a)
        np.eye(a.shape[0], like=a); np.eye(2, a.size, 1, bool, like=a); np.array([1, 2], like=a)
        np.asarray(a, np.float64, like=a); np.shape(a)[0] + a; np.astype(a, np.result_type(b))
        np.einsum("ij,ij->i", a, b); np.einsum("ij,kj", a, b); np.einsum("ij->j", a)
        np.einsum("bij,bkj->bik", a, b); np.einsum("i,j->ji", a, b); np.einsum("ijk,ijk", a, b)
        np.einsum("ij,kj,kl->li", a, b, b)
    """),
]

ROUNDED = [
    *_calls("sqrt exp exp2 expm1 log log1p log2 log10 tanh sin cos tan arcsin arccos arctan", "a"),
    *_calls("radians degrees deg2rad rad2deg reciprocal nan_to_num cov corrcoef", "a"),
    *_calls("divide power arctan2 hypot logaddexp", "a, b", "a, 2", "2.5, a"),
    *_calls("mean var std prod median nanmean average linalg.norm", *_AXES[:2], *_AXES[3:]),
    *_calls("mean var prod median linalg.norm", "a, axis=(0, 1)"),
    *_calls("linalg.norm", *(f"a, {p}, -1" for p in (0, 1, 2, 3, "np.inf", "-np.inf")), "a, 1"),
    *_lines("""
        a / b; a / 2; a ** 0.5; a / a.shape[0]; a / np.sqrt(a.shape[-1]); a.mean(1); a.prod()
        a.var(ddof=1); a.std(0); np.round(a / 8, 1); a.mean(dtype=np.float64); np.cov(a, b)
        np.quantile(a, 0.3); np.quantile(a, [0.25, 1], axis=0); np.percentile(a, 90, -1)
        np.average(a, weights=b); np.average(a, 0, b); np.average(a, 1, [1, 2])
        np.cov(a, None, False)
        np.linspace(a.min(), a.max(), 5); np.linspace(0, a.max(), 4, endpoint=False)
        np.histogram(a, 3); np.histogram(a, 2, density=True); np.histogram(a, 2, weights=b)
        np.histogram_bin_edges(a, 2); a.mean(-1, where=b > 0)
    """),
]


def function_of(code):
    return eval(f"lambda a, b: {code}", {"np": np})


def on_arrays(function, **arguments):
    with warnings.catch_warnings(action="ignore"):
        result = function(**arguments)
    if isinstance(result, tuple):
        return {f"out{place}": np.asarray(each) for place, each in enumerate(result)}
    results = result if isinstance(result, dict) else {"out": result}
    return {name: np.asarray(each) for name, each in results.items()}


def assert_as_numpy(tw, function, want=None, **arguments):
    want = want or on_arrays(function, **arguments)
    got = tw.run(pipeline(function), **arguments)
    assert list(got) == list(want)
    for name, expected in want.items():
        kinds = [(each.dtype, each.shape) for each in (got[name], expected)]
        assert kinds[0] == kinds[1], kinds
        if expected.dtype.kind == "f":
            error = 16 * float(np.finfo(expected.dtype).eps)
            np.testing.assert_allclose(got[name], expected, rtol=error, atol=error)
        else:
            np.testing.assert_array_equal(got[name], expected)
