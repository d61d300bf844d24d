"""Shows or saves what `tensorwire run` gives."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tensorwire import Ragged, TensorwireError
from tensorwire._core.dtypes import BFLOAT16, FLOAT32, Tensor
from tensorwire._core.formats import Chunks
from tensorwire._core.values import Value, as_value, dense_if_uniform, describe

from ... import formats
from ...formats.contents import FOR_AN_OLD_SDK
from ...resources.budget import Budget
from .common import UsageError

_BY_SUFFIX = {
    ".json": formats.JSON,
    ".npy": formats.NPY,
    ".npz": formats.NPZ,
    ".safetensors": formats.SAFETENSORS,
    ".arrows": formats.ARROW_STREAM,
    ".arrow": formats.ARROW_FILE,
    ".feather": formats.ARROW_FILE,
    ".parquet": formats.PARQUET,
}
_ROWS_SHOWN = 20
Outputs: TypeAlias = Mapping[str, Value]


def writer_for(path: Path | None) -> Callable[[Outputs], None]:
    """The writer is chosen before the call runs, so that a wrong suffix wastes no work."""
    if path is None:
        return _show
    if str(path) == "-":
        return _print_json
    if path.suffix.lower() not in _BY_SUFFIX:
        raise UsageError(f"{path}: the suffix chooses the format; use {', '.join(_BY_SUFFIX)}")
    return partial(_save, path)


def _encoded(format: formats.Format, outputs: Outputs) -> Chunks:
    return formats.write(format, {name: as_value(x) for name, x in outputs.items()}, Budget())


def _print_json(outputs: Outputs) -> None:
    sys.stdout.buffer.writelines([*_encoded(formats.JSON, outputs), b"\n"])


def _save(path: Path, outputs: Outputs) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy":  # npy holds only a tensor, so equal sequences become one.
        outputs = {name: dense_if_uniform(value) for name, value in outputs.items()}
    try:
        chunks = _encoded(_BY_SUFFIX[suffix], outputs)
    except TensorwireError as failure:
        reason = failure.detail.removesuffix(FOR_AN_OLD_SDK)
        raise UsageError(f"{path}: {reason.replace('accept ', 'save it as ')}") from None
    # The result may be a view of the very file that it replaces.
    partial_file = path.with_name(f".{path.name}.partial")
    try:
        with partial_file.open("wb") as file:
            file.writelines(chunks)
        partial_file.replace(path)
    except OSError as cause:
        raise UsageError(f"{path} cannot be written: {cause.strerror or cause}") from None
    finally:
        partial_file.unlink(missing_ok=True)
    for name, value in outputs.items():
        print(f"{name}: {describe(value)}")


def _show(outputs: Outputs) -> None:
    for name, value in outputs.items():
        print(f"{name}: {describe(value)}")
        if not isinstance(value, Ragged):
            print(_text(value))
            continue
        for row in range(min(len(value), _ROWS_SHOWN)):
            print(_text(value[row]))
        if len(value) > _ROWS_SHOWN:
            print(f"... and {len(value) - _ROWS_SHOWN:,} more; -o saves all")
    if not outputs:
        print("There are no outputs.")


def _text(tensor: Tensor) -> str:
    if isinstance(tensor, np.ma.MaskedArray):
        return str(tensor)
    return np.array2string(tensor.astype(FLOAT32) if tensor.dtype == BFLOAT16 else tensor, 100)
