"""Printing that cannot fail: a message is never worth a result."""

import logging
import os
import sys
from typing import TextIO

from tqdm import tqdm


def say(text: str, stream: TextIO | None = None, *, has_bar: bool = True) -> None:
    """Print a line above any progress bar, whatever the console's encoding, and even if its reader has gone."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        # The bar's lock is shared by both streams, so a stalled reader of one would hold up the other.
        tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream, nolock=not has_bar)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would fail again as it exits


class ConsoleHandler(logging.Handler):
    """Logs to stderr in the same way."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the record."""
        say(self.format(record), sys.stderr)
