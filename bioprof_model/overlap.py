"""Keeping one stage of the work busy while the next one catches up."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlapped(
    items: Iterable[Item], size: int, start: Callable[[list[Item]], Callable[[], Iterable[Result]]]
) -> Iterator[Result]:
    """Work through `items` in batches, reading each while the one before it is in the encoder."""
    source = iter(items)
    pending: Callable[[], Iterable[Result]] = list
    while batch := list(islice(source, size)):
        finished, pending = pending, start(batch)
        yield from finished()
    yield from pending()
