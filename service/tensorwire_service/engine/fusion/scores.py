"""A chain of matmul, elementwise steps and topk, checked and laid out as one matrix of scores."""

from typing import NamedTuple

from tensorwire._core.dtypes import Tensor
from tensorwire._core.values import Value

from ...kernels.drivers import is_in_gpu_worker, on_host
from ...ops.framework.declaration import Role
from ...ops.framework.elementwise import Elementwise
from ...ops.framework.operands import as_tensor
from ...ops.framework.stored import StoredColumn
from ...ops.framework.tensor_type import TensorType
from ...ops.matmul import MatrixProduct
from ...resources.context import ExecContext
from ..bound_step import BoundStep

# These never refuse an entry, whatever the dtype, and keep a score affine in its query.
AFFINE_ROLES = (Role.PRODUCT, Role.QUOTIENT, Role.SUM, Role.DIFFERENCE, Role.NEGATION)
LEFT_TO_THE_GPU = "the GPU has no kernel for the whole chain, and its steps fit in memory"


def is_left_to_the_gpu(ctx: ExecContext, built_bytes: int) -> bool:
    """A GPU runs the separate steps faster than the host runs the chain, if it has the room."""
    return is_in_gpu_worker(ctx) and 2 * built_bytes <= ctx.budget.room


class Adjustment(NamedTuple):
    """An elementwise step between the product and topk."""

    bound: BoundStep
    elementwise: Elementwise
    # The input by which the scores come in.
    name: str

    def operands(self) -> list[Tensor | None]:
        """The operands in the formula's order, on the host. None stands for the scores."""
        inputs, operand = self.bound.inputs, self.elementwise.operand
        return [
            None if name == self.name else as_tensor(on_host(operand(name, inputs[name])))
            for name in self.elementwise.names
        ]


class Scoring:
    """The constructor runs each step's rule, so it raises what the separate steps would."""

    def __init__(self, ctx: ExecContext, chain: list[BoundStep]) -> None:
        first, *later, topk = chain
        matmul = first
        # The stored column of which matmul's y is a view, if there is one.
        self.column: StoredColumn | None = first.columns.get("y")
        if first.step.op.role is Role.TRANSPOSITION:
            matmul = later.pop(0).with_inputs(y=first.run(ctx)["out"])
            self.column = first.columns.get("x")
        self.matmul, self.multiplying = matmul, matmul.infer(ctx)
        self.product: MatrixProduct = self.multiplying.details
        # `table @ query` has the scores of `query @ table.T`.
        is_by_vector = len(self.product.y_shape) == self.product.out.ndim == 1
        self.is_flipped = is_by_vector and "x" in matmul.columns
        if self.is_flipped:
            self.column = matmul.columns["x"]

        self.adjustments: list[Adjustment] = []
        scores, source = self.product.out, matmul.step.result
        # The separate steps would build this many bytes.
        self.built_bytes = scores.nbytes
        for bound in later:
            name = next(name for name, each in bound.step.inputs.items() if each == source)
            inferred = bound.with_inputs(**{name: scores}).infer(ctx)
            self.adjustments.append(Adjustment(bound, inferred.details, name))
            scores, source = inferred.out, bound.step.result
            self.built_bytes += scores.nbytes
        self.scores: TensorType = scores
        self.topk = topk.with_inputs(x=scores)

    def misfit(self) -> str | None:
        """Why the steps before topk cannot run on a tile of the product, if they cannot."""
        product = self.product.out
        if len(self.product.y_shape) != 2 and not self.is_flipped:
            return f"matmul's y has rank {len(self.product.y_shape)}, not 2"
        for bound, elementwise, _ in self.adjustments:
            step = bound.step
            if not isinstance(elementwise, Elementwise):
                return f"{step.title} does not work on numbers"
            if elementwise.out.shape != product.shape:
                return f"{step.title} changes the shape of the scores"
            if elementwise.out.dtype.kind in "iu" and step.op.role not in AFFINE_ROLES:
                return f"{step.title} gives integers, and so may refuse an entry"
            ranks = (getattr(each, "ndim", 0) for each in bound.inputs.values())
            if product.ndim > 2 and max(ranks, default=0) > 1:
                return f"the scores have rank {product.ndim}, and {step.title} differs by query"
        return None

    def factors(self) -> tuple[Tensor, Tensor]:
        x, y = self.product.tensors(self.matmul.inputs["x"], self.matmul.inputs["y"])
        return (y, x.T) if self.is_flipped else (x, y)

    @property
    def exclude(self) -> Value | None:
        return self.topk.inputs.get("exclude")

    def where(self, ctx: ExecContext) -> Tensor | None:
        """The mask of topk, which broadcasts to the scores."""
        if (given := self.topk.inputs.get("where")) is None:
            return None
        return as_tensor(on_host(self.topk.step.op.inputs["where"].for_op(given, ctx)))
