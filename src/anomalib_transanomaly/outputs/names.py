"""Users' names, where they become part of a path or a topic."""

import hashlib
import re

_LONGEST = 48


def safe_name(name: str) -> str:
    """Return a plain name as it is, and any other as plain characters with a checksum that keeps it apart."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:_LONGEST]
    return (
        name
        if plain == name
        else f"{plain.strip('_') or 'camera'}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
    )
