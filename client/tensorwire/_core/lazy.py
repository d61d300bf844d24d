"""Stops Python and NumPy from computing with a value that exists only when its plan runs.

Left alone, they treat it as one opaque object, and a filter silently becomes True or False.
"""

from typing import TYPE_CHECKING, Any, NoReturn

from .errors import invalid_plan


class Lazy:
    """A reference, a column, a parameter, or the shape or dtype of one."""

    def __bool__(self) -> NoReturn:
        raise invalid_plan(
            f"{self!r} has no truth value until the plan runs. In place of and, or, not and "
            "0 < x < 1, use &, | and ~, with parentheses: (0 < x) & (x < 1). In place of "
            "x in [...], use x.isin([...]), and in place of if, np.where(condition, a, b)"
        )

    def __eq__(self, _: object) -> Any:
        raise TypeError(f"{self!r} is not known until the plan runs")

    def __hash__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} is unhashable, as an array is. In place of x in {{...}}, use x.isin(...)"
        )

    if TYPE_CHECKING:  # A type checker would take the methods below for abilities.
        __iter__ = None
    else:

        def __iter__(self) -> NoReturn:
            raise TypeError(f"{self!r} has no entries to iterate over until the plan runs")

        def __contains__(self, _: object) -> NoReturn:
            raise TypeError(f"`in` cannot look into {self!r} until the plan runs; use np.isin")

        def __array__(self, *_: Any, **__: Any) -> NoReturn:
            raise TypeError(
                f"np.asarray cannot take {self!r}, which has no entries until the plan runs. Use "
                "it as it is, join several with np.stack, index an array by it with ops.gather, "
                "and make one of its size with like=, as in np.arange(n, like=x)"
            )


def checked_condition(given: Any) -> Any:
    """Refuse Python's bool, which is what is left of a filter that Python has evaluated itself."""
    if type(given) is bool:
        raise invalid_plan(
            f"a condition is Python's {given}, as `x is not None` and `x in []` are for any "
            f"reference or column. Write the filter with operators and ops, such as x.is_null(); "
            f"if {given} is meant, write np.{given}_"
        )
    return given
