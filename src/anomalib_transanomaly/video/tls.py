"""Certificates for FFmpeg, whose build in PyAV's wheels does not find the system's."""

import ssl
from base64 import b64encode
from functools import partial
from typing import IO, Any
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

import certifi

from anomalib_transanomaly.errors import VideoError


def tls_arguments(url: str, verify_tls: bool | str, timeout_s: float) -> tuple[dict[str, str], dict[str, Any]]:
    """Return FFmpeg's options for a URL, and further arguments of ``av.open``."""
    ca_file = verify_tls if isinstance(verify_tls, str) else ssl.get_default_verify_paths().cafile or certifi.where()
    if not (url.lower().startswith("https:") and ".m3u8" in url.lower()):
        return {"tls_verify": str(int(bool(verify_tls))), "ca_file": ca_file}, {}
    # FFmpeg does not pass these options on to a playlist's segments, so Python fetches them.
    context = ssl.create_default_context(cafile=ca_file)
    if not verify_tls:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return {"http_persistent": "0"}, {"io_open": partial(_fetch, context, timeout_s)}


def tls_error(name: str) -> VideoError:
    """Return the error for a failed handshake."""
    return VideoError(
        f"{name}: the TLS connection failed. For a camera that signs its own certificate, set verify_tls to that "
        "certificate's file, or to false"
    )


def _fetch(context: ssl.SSLContext, timeout_s: float, url: str, _: int, options: dict[str, str]) -> IO[bytes]:
    if urlsplit(url).scheme not in {"http", "https"}:  # a playlist must not read local files
        raise OSError("a playlist may only name HTTP URLs")
    request = request_with_login(url)
    if "end_offset" in options:
        request.add_header("Range", f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}")
    return urlopen(request, timeout=timeout_s, context=context)


def request_with_login(url: str) -> Request:
    """Return a request for a URL that may hold ``user:password@``, which urllib would take for part of the host."""
    parts = urlsplit(url)
    login, _at, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl())
    if login:
        request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}")
    return request
