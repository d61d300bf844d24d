"""Which columns a table keeps. The SDK asks before it sends anything; the store asks again."""

from collections.abc import Mapping, Sequence

from ..errors import invalid_input, label, listed, suggestion

NOT_ASKED_FOR = "it is not among the columns asked for"


def check_choice(problems: Mapping[str, str | None], wanted: Sequence[str] | None) -> None:
    """`problems` has every column, with the reason why it cannot be kept if there is one."""
    for name in wanted or ():
        if name not in problems:
            raise invalid_input(
                f"there is no column {label(name)}{suggestion(name, problems)}; "
                f"the columns are: {listed(problems)}"
            )
        if problems[name]:
            raise invalid_input(f"column {label(name)}: {problems[name]}")
    if all(problems.values()):
        reasons = [f"; {label(name)}: {problem}" for name, problem in problems.items()]
        raise invalid_input(f"there is no numeric column to store{''.join(reasons[:4])}")
