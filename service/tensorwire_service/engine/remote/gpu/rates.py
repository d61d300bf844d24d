"""What work takes on this machine, in seconds. `measuring.py` finds that out at the start."""

from typing import NamedTuple

from .channel import BUFFER_BYTES


class Speeds(NamedTuple):
    """One device's times. The CPU's are with all of its threads."""

    # A step takes this much whatever its size, and then so much for each unit of its cost.
    step: float
    cost: float
    product_cost: float
    # A scan likewise, and then so much for each entry of the table, and for each entry and query.
    scan: float
    entry: float
    entry_and_query: float

    def of_step(self, cost: float, is_product: bool = False) -> float:
        return self.step + cost * (self.product_cost if is_product else self.cost)

    def of_scan(self, entries: float, queries: int) -> float:
        return self.scan + entries * (self.entry + queries * self.entry_and_query)


class Rates(NamedTuple):
    cpu: Speeds
    gpu: Speeds
    # The worker takes this much for a unit of cost in a step that has no CUDA kernel.
    cost_on_one_thread: float
    # A request to the worker takes this much, and then so much for each byte to or from it.
    hand_over: float
    byte: float
    # A byte takes this much instead if its message is too large for the channel's own buffer.
    byte_in_new_memory: float

    def of_hand_over(self, nbytes: float) -> float:
        return self.hand_over + nbytes * (
            self.byte_in_new_memory if nbytes > BUFFER_BYTES else self.byte
        )
