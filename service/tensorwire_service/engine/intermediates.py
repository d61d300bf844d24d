"""Messages about a plan's intermediates: why one was built, and which hold the memory."""

from collections.abc import Mapping

from tensorwire._core.errors import TensorwireError, error, label, listed
from tensorwire._core.values import Value

from .program import FromStep, Program, Step

# A smaller result stays in a core's cache, so fusing it away would gain little.
LARGE_BYTES = 1 << 16
_MOST_HOLDERS_NAMED = 3


def why_built(program: Program, step: Step, declined: Mapping[str, str]) -> str | None:
    """Why no fusion skipped the step's result. None if no step reads it."""
    if step.id in declined:
        return declined[step.id]
    result = step.result
    readers = [each for each in program.steps if result in each.sources]
    if not readers:
        return None
    names = listed(each.id for each in readers)
    if program.outputs and result in program.outputs.values():
        return f"it is an output, as well as being read by {names}"
    if len(readers) > 1:
        return f"several steps read it: {names}"
    return f"no fusion joins it to {readers[0].title}"


def refusal_for_memory(
    failure: TensorwireError, step: Step, reason: str | None, held: Mapping[FromStep, Value]
) -> TensorwireError:
    parts = [failure.detail]
    if reason:
        parts.append(f"the intermediate {label(step.id)} was not fused away, since {reason}")
    large = [source for source, value in held.items() if getattr(value, "nbytes", 0) >= LARGE_BYTES]
    if largest := sorted(large, key=lambda source: -held[source].nbytes)[:_MOST_HOLDERS_NAMED]:
        sizes = (f"{label(source.step)} ({held[source].nbytes:,} bytes)" for source in largest)
        parts.append(f"still held are the results of {', '.join(sizes)}")
    return error(failure.code, "; ".join(parts))
