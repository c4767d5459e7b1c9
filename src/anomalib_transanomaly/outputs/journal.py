"""``events-DATE.jsonl``: every message of ``transanomaly watch``, which is also the queue of each receiver."""

import json
import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)

Message = dict[str, Any]
JOURNAL_NAME = re.compile(r"events-\d{4}-\d\d-\d\d\.jsonl")
_MAX_UNWRITTEN = 100_000  # lines that wait in memory for room on the disk


class Position(NamedTuple):
    """A place between two lines."""

    file: str
    offset: int


def spelled_utc(moment: float) -> str:
    """Spell a time of ``time.time`` in ISO 8601."""
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Journal:
    """Appends whole lines. While the disk is full they wait in memory, where readers find them all the same.

    Attributes:
        end: Where the next line will start, unless a new day has begun.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: dict[Position, bytes] = {}
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self.end = Position("", 0)
        if names := self._names():
            path = folder / names[-1]
            if (whole := path.read_bytes().rfind(b"\n") + 1) < path.stat().st_size:  # a power cut tore the last line
                os.truncate(path, whole)
            self.end = Position(names[-1], whole)

    @property
    def unwritten(self) -> int:
        """How many lines wait for room on the disk."""
        return len(self._unwritten)

    def append(self, message: Message) -> None:
        """Add a line."""
        line = json.dumps(message).encode() + b"\n"
        with self._changed:
            if len(self._unwritten) >= _MAX_UNWRITTEN:
                logger.warning("An event is lost: the disk has been full for too long")
                return
            # A clock that is set back must not reorder the files.
            start = max(self.end, Position(f"events-{datetime.now(UTC):%Y-%m-%d}.jsonl", 0))
            self._unwritten[start], self.end = line, Position(start.file, start.offset + len(line))
        self.flush()
        with self._changed:
            self._changed.notify_all()

    def flush(self) -> None:
        """Write the lines that wait, as far as there is room."""
        with self._writing:
            for start, line in list(self._unwritten.items()):
                path = self._folder / start.file
                try:
                    with path.open("ab") as file:
                        file.write(line)
                        file.flush()
                        os.fsync(file.fileno())
                except OSError:
                    with suppress(OSError):
                        os.truncate(path, min(start.offset, path.stat().st_size))
                    return
                with self._changed:
                    del self._unwritten[start]

    def after(self, position: Position, timeout_s: float) -> tuple[bytes, Position] | None:
        """Return the next line and the position after it, waiting a while for one."""
        with self._changed:
            if not self._changed.wait_for(lambda: position < self.end, timeout_s):
                return None
            end, unwritten = self.end, dict(self._unwritten)
        later = sorted(name for name in {*self._names(), *(each.file for each in unwritten)} if name > position.file)
        for start in (position, *(Position(name, 0) for name in later)):
            if line := unwritten.get(start) or self._line_at(start):
                return line, Position(start.file, start.offset + len(line))
        return b"", end  # someone has deleted them

    def messages(self) -> Iterator[Message]:
        """Yield the messages on disk, oldest first."""
        for name in self._names():
            with (self._folder / name).open("rb") as file:
                yield from filter(None, map(parsed, file))

    def _names(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("events-*") if JOURNAL_NAME.fullmatch(path.name))

    def _line_at(self, start: Position) -> bytes:
        with suppress(OSError), (self._folder / start.file).open("rb") as file:
            file.seek(start.offset)
            if (line := file.readline()).endswith(b"\n"):
                return line
        return b""


def parsed(line: bytes) -> Message | None:
    """Return a line's message, unless it is damaged."""
    with suppress(ValueError):
        if isinstance(message := json.loads(line), dict) and {"id", "camera", "phase"} <= message.keys():
            return message
    return None
