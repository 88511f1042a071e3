"""On CPU, pieces of work run side by side, each on a thread that takes the next when it comes free.

A small model's step is thousands of short operations. Threads that share each of them spend their time waiting for
one another, and all stall when one loses its core.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

import torch


class Lanes(Protocol):
    """Like `map`: the results come in the order of the items, whichever ends first."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


@contextmanager
def open_lanes(most: int) -> Iterator[Lanes]:
    """Share PyTorch's threads out among at most this many lanes."""
    threads = torch.get_num_threads()
    count = min(most, threads)
    if count == 1:
        yield map
        return
    each = threads // count
    torch.set_num_threads(each)
    pool = ThreadPoolExecutor(count, "lane", initializer=torch.set_num_threads, initargs=(each,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)  # an error or an interrupt does not wait for work that has not begun
        torch.set_num_threads(threads)
