"""Every op by name, in groups: core ops by their purpose, and then each dialect."""

import pkgutil
from importlib import import_module

from tensorwire._core.errors import error, label, suggestion

from . import dialects
from .framework.declaration import DECLARED, Op
from .framework.purposes import Purpose

for _package in (import_module(__package__), dialects):
    for _module in pkgutil.iter_modules(_package.__path__):
        import_module(f"{_package.__name__}.{_module.name}")


def _place(op: Op) -> tuple[str, int, str]:
    return op.dialect, list(Purpose).index(op.purpose), op.name


OPS: dict[str, Op] = {op.name: op for op in sorted(DECLARED.values(), key=_place)}


def find_op(name: str, code: str = "not_found") -> Op:
    if name not in OPS:
        raise error(code, f"there is no op {label(name)}{suggestion(name, OPS)}")
    return OPS[name]
