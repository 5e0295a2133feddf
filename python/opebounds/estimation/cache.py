"""Work that is worth keeping while there is room."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

_Value = TypeVar("_Value")

ROOM = 192 << 20


class Cache:
    """It never evicts: work cycles through the actions, so evicting would keep none."""

    def __init__(self, room: int) -> None:
        self.room = room
        """In bytes."""
        self._used = 0
        self._kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, build: Callable[[], _Value], size: int = 0) -> _Value:
        value: _Value
        if key in self._kept:
            value = self._kept[key]
            return value
        value = build()
        if self._fits(size):
            self._kept[key] = value
            self._used += size
        return value

    def pieces(
        self, key: Hashable, make: Callable[[], Iterable[_Value]], size: int
    ) -> Iterable[_Value]:
        """Pieces that will not be kept are never all in memory."""
        if key in self._kept or self._fits(size):
            return self.get(key, lambda: list(make()), size)
        return make()

    def _fits(self, size: int) -> bool:
        return not size or self._used + size <= self.room
