"""Turns a step's text into codes before its op runs, and the codes that it gives back into text."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_attribute, shown
from tensorwire._core.text import CODE, Dictionary, Text, first_codes
from tensorwire._core.values import Value, entries, map_entries

from ..kernels.drivers import contiguous
from ..kernels.layout import stretches
from ..ops.framework.dictionary import CodeFinder, with_compact_dictionary
from ..ops.framework.stored import StoredColumn
from ..ops.framework.text import Treatment, check_text, holds_text, operands_by_title
from ..resources.context import ExecContext
from .program import Step


class Coded(NamedTuple):
    """The arguments of an op, with codes in place of text."""

    inputs: Mapping[str, Any]
    attributes: Mapping[str, Any]
    columns: Mapping[str, StoredColumn]
    # If the results are text, their codes index these dictionaries, laid end to end.
    dictionaries: list[Dictionary]
    # Untyped strings stay untyped when they are moved.
    is_untyped: bool = False

    def decoded(self, ctx: ExecContext, outputs: dict[str, Value]) -> dict[str, Value]:
        names = [
            name for name, value in outputs.items() if self.dictionaries and value.dtype == CODE
        ]
        codes = [entries(outputs[name]) for name in names]
        if len(self.dictionaries) > 1 and codes:
            texts = with_compact_dictionary(ctx, codes, self.dictionaries)
        else:
            texts = [Text(each, self.dictionaries[0]) for each in codes]
        for name, text in zip(names, texts, strict=True):
            kept = text.untyped() if self.is_untyped else text
            outputs[name] = _holding(outputs[name], kept.tensor)
        return outputs


def coded(
    ctx: ExecContext, step: Step, inputs: Mapping[str, Any], columns: Mapping[str, StoredColumn]
) -> Coded:
    """Replaces text by codes. The inputs have passed `with_dtypes`."""
    use = step.op.text
    if not any(map(holds_text, inputs.values())):
        return Coded(inputs, step.attributes, columns, [])
    check_text(use, inputs)
    assert use
    if use.treatment is Treatment.READ:
        return Coded(inputs, step.attributes, columns, [])
    texts = [Text.of(entries(each)) for each in operands_by_title(inputs, use.inputs).values()]
    attributes, is_untyped = step.attributes, all(text.is_untyped for text in texts)
    dictionaries: list[Dictionary] = []
    if use.treatment is Treatment.COMPARED:
        codes = _comparable(ctx, texts, [columns.get(name) for name in use.inputs])
    elif use.treatment is Treatment.IGNORED:
        codes = [text.codes for text in texts]
    else:
        if use.fill and attributes[use.fill] is not None:
            texts.append(_fill(ctx, use.fill, attributes[use.fill]))
        codes, dictionaries = _side_by_side(ctx, texts)
        if use.fill and attributes[use.fill] is not None:
            attributes = {**attributes, use.fill: codes.pop().item()}
    remaining = iter(codes)
    replaced = {
        name: _each(inputs[name], lambda value: _holding(value, next(remaining)))
        for name in use.inputs
        if name in inputs
    }
    others = {name: column for name, column in columns.items() if name not in use.inputs}
    return Coded({**inputs, **replaced}, attributes, others, dictionaries, is_untyped)


def _each(given: Any, function: Callable[[Value], Value]) -> Any:
    return list(map(function, given)) if isinstance(given, list) else function(given)


def _holding(value: Value, tensor: Tensor) -> Value:
    return map_entries(value, lambda _: tensor)


def _fill(ctx: ExecContext, name: str, given: object) -> Text:
    if type(given) is int and not given:  # The default, which for text is the empty string.
        given = ""
    if not isinstance(given, str):
        raise invalid_attribute(
            f"{name}={shown(given)} is a number, but the entries are text; write it in quotes"
        )
    fill = Text.scalar(given)
    ctx.budget.check_dictionary(fill.dictionary)
    return fill


def _comparable(
    ctx: ExecContext, texts: list[Text], columns: list[StoredColumn | None]
) -> list[Tensor]:
    """Codes in one dictionary. The largest input keeps its own, so that a column is not read."""
    if len(texts) == 1 and texts[0].dictionary.is_distinct:
        return [texts[0].codes]
    home = max(range(len(texts)), key=lambda i: (texts[i].size, columns[i] is not None))
    finder = CodeFinder(ctx, texts[home], columns[home])
    return [finder.codes if i == home else finder.find(ctx, x) for i, x in enumerate(texts)]


def _side_by_side(ctx: ExecContext, texts: list[Text]) -> tuple[list[Tensor], list[Dictionary]]:
    """Codes in the dictionaries laid end to end. Those of the largest input do not change."""
    largest_first = sorted(texts, key=lambda text: -text.size)
    parts = list(dict.fromkeys(text.dictionary for text in largest_first))
    starts = dict(zip(parts, first_codes(parts), strict=False))
    return [_shifted(ctx, text.codes, starts[text.dictionary]) for text in texts], parts


def _shifted(ctx: ExecContext, codes: Tensor, shift: int) -> Tensor:
    if not shift:
        return codes
    flat, out = contiguous(ctx, codes).reshape(-1), ctx.budget.empty(codes.shape, CODE)
    for part in stretches(ctx, len(flat)):
        np.add(flat[part], shift, out=out.reshape(-1)[part])
    return out
