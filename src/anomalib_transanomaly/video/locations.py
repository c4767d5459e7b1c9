"""Telling paths, cameras and URLs apart, and naming them without giving away a secret."""

import os
import re

# A URL, also with the slashes or the scheme mistyped: "rtsp:/cam", "rtsp//cam", "admin:pw@cam", "cam/live?pw=1".
_LIKE_URL = re.compile(r"\w\w:[/\\]|^(rt[sm]p|http)s?//|..:.*@|\?.*=", re.DOTALL | re.IGNORECASE)
# The host is certain only if no "@" follows it: people type passwords with "/" and "@" unescaped.
_SHOWN_PARTS = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+://)"
    r"(?:(?:[^/?#]*@)?(?P<host>(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?)(?P<rest>[/?#][^@]*)?$)?"
)


def is_camera(location: str) -> bool:
    """Tell a camera's number or device from a path."""
    return location.startswith(("/dev/video", "/dev/v4l/")) or (location.isdecimal() and not os.path.lexists(location))


def is_stream(location: str) -> bool:
    """Tell what can be opened as a camera or a URL from a path."""
    return is_camera(location) or re.match(r"[A-Za-z][\w+.-]+://", location) is not None


def is_url(location: str | os.PathLike[str]) -> bool:
    """Tell whether this is meant as a URL, even a mistyped one."""
    text = os.fspath(location)
    return _LIKE_URL.search(text) is not None and not os.path.lexists(text)


def shown_name(location: str | os.PathLike[str]) -> str:
    """Return a path as it is, and of a URL only the scheme and the host. Any other part of one can be a secret."""
    text = os.fspath(location)
    if not is_url(text):
        return text
    if not (parts := _SHOWN_PARTS.match(text)):
        return "(a URL)"
    if not parts["host"]:
        return f"{parts['scheme']}***"
    return parts["scheme"] + parts["host"] + ("/***" if (parts["rest"] or "").strip("/") else "")
