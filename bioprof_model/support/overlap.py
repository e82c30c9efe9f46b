"""Keeping one stage of the work busy while the next one catches up."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlapped(
    items: Iterable[Item], size: int, start: Callable[[list[Item]], Callable[[], Iterable[Result]]]
) -> Iterator[Result]:
    """Work through `items` in batches, reading each while the one before it is in the encoder."""
    source = iter(items)
    pending: Callable[[], Iterable[Result]] = list
    while batch := _take(source, size):
        finished, pending = pending, start(batch)
        yield from finished()
    yield from pending()


def read_ahead(sources: Iterable[Iterator[Item]], threads: int, first: int) -> Iterator[Item]:
    """The items of each source in turn. Meanwhile, threads get the `first` items of the next sources."""
    with ThreadPoolExecutor(threads) as pool:
        started = ((pool.submit(_take, source, first), source) for source in sources)
        begun = deque(islice(started, threads))
        while begun:
            head, rest = begun.popleft()
            begun.extend(islice(started, 1))
            yield from chain(head.result(), rest)


def _take(source: Iterator[Item], count: int) -> list[Item]:
    return list(islice(source, count))
