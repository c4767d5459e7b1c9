"""Reading several videos at once, in threads, while their batches are still used in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


class _Reader(Generic[T]):
    """One source, with ``depth`` items asked for. Its one thread takes them in order, and never waits for room."""

    def __init__(self, source: Iterable[T], depth: int) -> None:
        self.thread, self._items = ThreadPoolExecutor(1), iter(source)
        self._asked = deque(self.thread.submit(self._next) for _ in range(depth))

    def __iter__(self) -> Iterator[T]:
        while (item := self._asked.popleft().result()) is not None:
            self._asked.append(self.thread.submit(self._next))
            yield item

    def _next(self) -> T | None:
        return next(self._items, None)


def chained_ahead(sources: Iterable[Iterable[T]], threads: int, depth: int) -> Iterator[T]:
    """Yield the items of one source after another. Up to ``threads`` are read at once, each ``depth`` items ahead."""
    waiting = (_Reader(source, depth) for source in sources)
    readers = deque(islice(waiting, threads))
    try:
        while readers:
            yield from readers[0]
            readers.popleft().thread.shutdown()
            readers.extend(islice(waiting, 1))
    finally:
        for reader in readers:
            reader.thread.shutdown(cancel_futures=True)
