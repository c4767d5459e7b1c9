"""Bringing the journal's messages to a receiver, in order and at least once, in a thread of its own."""

import json
import logging
import threading
from contextlib import suppress
from pathlib import Path

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.storage.saving import replacing

from .console import say
from .journal import Journal, Message, Position, parsed

logger = logging.getLogger(__name__)

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 4.0
_POLL_S = 0.2


class Receiver:
    """Somewhere to send messages. A subclass overrides what it needs."""

    name: str

    def send(self, message: Message) -> None:
        """Return once the message has arrived.

        Raises:
            OSError: If it may not have. It is then sent again.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Let go of any connection."""


class StandardOutput(Receiver):
    """Prints each message."""

    name = "stdout"

    def send(self, message: Message) -> None:
        """Print a line."""
        say(json.dumps(message), has_bar=False)


class Delivery:
    """Sends a receiver everything after the position at which it last stood.

    Args:
        receiver: Where to.
        journal: What.
        bookmark: The file that keeps that position across restarts. Without it, only new messages are sent.

    Attributes:
        problem: Why the last attempt failed, if it did.
    """

    def __init__(self, receiver: Receiver, journal: Journal, bookmark: Path | None = None) -> None:
        self.receiver = receiver
        self.problem: str | None = None
        self._journal, self._bookmark, self._position = journal, bookmark, journal.end
        if bookmark:
            with suppress(OSError, ValueError, TypeError):
                self._position = min(journal.end, Position(*json.loads(bookmark.read_bytes())))
        self._keep_position()
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=receiver.name, daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        """Whether messages wait."""
        return self._position < self._journal.end

    def stop(self) -> None:
        """Stop, without waiting for a receiver that is slow."""
        self._is_stopped.set()
        self._thread.join(2 * _POLL_S)
        self.receiver.close()

    def _run(self) -> None:
        while not self._is_stopped.is_set():
            if found := self._journal.after(self._position, _POLL_S):
                line, position = found
                if (message := parsed(line)) and not self._deliver(message):
                    return
                self._position = position
                self._keep_position()

    def _deliver(self, message: Message) -> bool:
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                self.receiver.send(message)
            except OSError as error:
                if self.problem is None and not self._is_stopped.is_set():
                    logger.warning("%s: %s; its messages wait", self.receiver.name, error)
                self.problem = str(error)
                if self._is_stopped.wait(retry_s):
                    return False
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
            else:
                self.problem = None
                return True

    def _keep_position(self) -> None:
        if self._bookmark:
            with suppress(UsageError), replacing(self._bookmark) as staged:  # a full disk costs only repeats
                staged.write_text(json.dumps(self._position))
