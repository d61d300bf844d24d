"""The SDK of tensorwire. What this module exports is its whole public interface."""

from . import ops
from ._async_client import AsyncClient
from ._client import Client
from ._core.dtypes import Tensor
from ._core.errors import (
    AccessDeniedError,
    InvalidRequestError,
    LimitExceededError,
    NotFoundError,
    ServerError,
    TensorwireError,
    UnavailableError,
    VersionConflictError,
)
from ._core.expressions import Column, ColumnExpression, Param, Ref, column
from ._core.info import ColumnInfo, TableInfo
from ._core.ragged import Ragged
from ._core.values import Value
from ._explanation import Explanation
from ._generated.results import TopK, Unique, Unpacked
from ._pipeline import Pipeline
from ._tracing import pipeline

__version__ = "0.3.0"
__all__ = [
    "AccessDeniedError",
    "AsyncClient",
    "Client",
    "Column",
    "ColumnExpression",
    "ColumnInfo",
    "Explanation",
    "InvalidRequestError",
    "LimitExceededError",
    "NotFoundError",
    "Param",
    "Pipeline",
    "Ragged",
    "Ref",
    "ServerError",
    "TableInfo",
    "Tensor",
    "TensorwireError",
    "TopK",
    "UnavailableError",
    "Unique",
    "Unpacked",
    "Value",
    "VersionConflictError",
    "column",
    "ops",
    "pipeline",
]
