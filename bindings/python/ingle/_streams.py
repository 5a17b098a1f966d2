"""Reads the events of slow work."""

import json
import threading
from abc import abstractmethod
from typing import Any, Generic, TypeAlias, TypeVar

from ingle import _native
from ingle._closing import Closing
from ingle._errors import Error

Fields: TypeAlias = dict[str, Any]
Part = TypeVar("Part")


def receive(stream: _native.Stream) -> tuple[str, Fields, bytes] | None:
    """The next event's type, its other fields and a vector's bytes, or None after the last."""
    return _parsed(stream.next())


def _parsed(event: tuple[str, bytes] | None) -> tuple[str, Fields, bytes] | None:
    if event is None:
        return None
    fields = json.loads(event[0])
    return fields.pop("type"), fields, event[1]


class Job(Closing, Generic[Part]):
    """Work that goes on in the background until it ends, or is cancelled, closed or dropped."""

    def __init__(self, stream: _native.Stream) -> None:
        self._stream = stream
        self._events_read = 0
        self._end: Fields | None = None
        self._reading = threading.RLock()

    def cancel(self) -> None:
        """Ends the work early, from any thread. What is done so far can still be read."""
        self._stream.cancel()

    def close(self) -> None:
        """Ends the work, and drops what has not been read."""
        self._stream.close()

    @abstractmethod
    def _absorb(self, number: int, kind: str, fields: Fields) -> Part:
        """Gives an event its type, and keeps it if the whole result needs it. After Ctrl-C, a number may come again."""

    def _next(self) -> Part | None:
        try:
            with self._reading:
                if self._end is None and (event := _parsed(self._stream.numbered(self._events_read))):
                    kind, fields, _ = event
                    if kind != "end":
                        part = self._absorb(self._events_read, kind, fields)
                        self._events_read += 1
                        return part
                    self._end = fields
                return None
        except BaseException:
            # After Ctrl-C a traceback may keep this object, and with it the work, alive.
            self.cancel()
            raise

    def _whole(self) -> Fields:
        while self._next() is not None:
            pass
        if self._end is None:
            raise Error("There is no result, as the work ended with an error.")
        return self._end
