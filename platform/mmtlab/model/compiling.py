"""The parts of a step that torch.compile may fuse.

Each is compiled once, for all layers and all shapes, which takes far less time than the whole network would.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import torch

_is_compiling = ContextVar("is_compiling", default=False)


def compilable[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function as it is, except under `compiling`."""

    @wraps(function)
    def either(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return (_compiled(function) if _is_compiling.get() else function)(*arguments, **keywords)

    return either


@contextmanager
def compiling(enabled: bool) -> Iterator[None]:
    token = _is_compiling.set(enabled)
    try:
        yield
    finally:
        _is_compiling.reset(token)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)
