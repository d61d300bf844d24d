"""The object whose methods are the functions of `tensorwire.ops`."""

from collections.abc import Mapping
from typing import Any

from ._core.expressions import expression
from ._generated.pipeline_ops import Ops
from ._references import results_of


class LazyOps(Ops):
    def _call(
        self,
        op: str,
        inputs: Mapping[str, Any],
        attributes: Mapping[str, Any],
        bundle: Any = None,
        outputs: tuple[str, ...] = (),
    ) -> Any:
        return results_of(expression(op, inputs, attributes), bundle, outputs)
