"""The one kind of cache that cubepy keeps in memory."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar
from weakref import WeakSet

V = TypeVar("V")


class BoundedCache(Generic[V]):
    """A mapping that drops its oldest entry when full, and starts empty in a forked child.

    `get` is a plain dictionary look-up: it takes no lock and records no use.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: dict[object, V] = {}
        self._lock = threading.RLock()
        self.get: Callable[[object], V | None] = self._entries.get
        _caches.add(self)

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, key: object, value: V) -> V:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > self._limit:
                del self._entries[next(iter(self._entries))]
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _restart(self) -> None:
        self._lock = threading.RLock()  # a thread that the child lacks may have held the old one
        self._entries.clear()


def per_class(function: Callable[[type], V]) -> Callable[[type], V]:
    """Remember what a function gives for the classes that it met last."""
    return lru_cache(maxsize=1024)(function)


def _restart_all() -> None:
    for cache in list(_caches):
        cache._restart()


_caches: WeakSet[BoundedCache[Any]] = WeakSet()
os.register_at_fork(after_in_child=_restart_all)
