"""Stops Python and NumPy from computing with a value that exists only when its plan runs.

Left alone, they treat it as one opaque object, and a filter silently becomes True or False.
"""

from typing import TYPE_CHECKING, Any, NoReturn

from .errors import invalid_plan


class Lazy:
    """A reference, a column or a parameter."""

    def __bool__(self) -> NoReturn:
        raise invalid_plan(
            f"{self!r} has no truth value until the plan runs. In place of and, or, not and "
            "0 < x < 1, use &, | and ~, with parentheses: (0 < x) & (x < 1). In place of "
            "x in [...], use p.isin(x, [...]), and in place of if, p.where(condition, a, b)"
        )

    def __hash__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} is unhashable, as an array is. In place of x in {{...}}, use "
            "p.isin(x, [...])"
        )

    def _refuse_numpy(self, function: str) -> NoReturn:
        raise TypeError(
            f"{function} cannot take {self!r}, which has no entries until the plan runs. Use an "
            "operator, or an op of the Pipeline, such as p.mean(x) or p.isin(x, [...])"
        )

    if TYPE_CHECKING:  # A type checker would take the methods below for abilities.
        __iter__ = None
    else:

        def __iter__(self) -> NoReturn:
            raise TypeError(f"{self!r} has no entries to iterate over until the plan runs")

        def __contains__(self, _: object) -> NoReturn:
            raise TypeError(f"`in` cannot look into {self!r} until the plan runs; use p.isin")

        def __array__(self, *_: Any, **__: Any) -> NoReturn:
            self._refuse_numpy("np.asarray")

        def __array_function__(self, function: Any, *_: Any) -> NoReturn:
            self._refuse_numpy(f"{function.__module__.replace('numpy', 'np')}.{function.__name__}")


def checked_condition(given: Any) -> Any:
    """Refuse Python's bool, which is what is left of a filter that Python has evaluated itself."""
    if type(given) is bool:
        raise invalid_plan(
            f"a condition is Python's {given}, as `x is not None` and `x in []` are for any "
            f"reference or column. Write the filter with operators and ops; if {given} is meant, "
            f"write np.{given}_"
        )
    return given
