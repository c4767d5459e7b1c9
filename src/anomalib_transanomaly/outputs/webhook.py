"""Posting messages as JSON."""

import json
import logging
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, build_opener

from anomalib_transanomaly.video.tls import request_with_login

from .delivery import Receiver
from .journal import Message

logger = logging.getLogger(__name__)

_TIMEOUT_S = 30
_NEVER_ACCEPTED = {HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY}


class _NoRedirects(HTTPRedirectHandler):
    """A redirected POST would arrive as a GET without its message, and count as delivered."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Webhook(Receiver):
    """A URL. Any part of it can be a secret, so errors quote none."""

    name = "webhook"

    def __init__(self, url: str) -> None:
        self._url = url
        self._opener = build_opener(_NoRedirects)

    def send(self, message: Message) -> None:
        """Post the message. One that the receiver rejects for its content is skipped, or it would block the rest."""
        request = request_with_login(self._url)
        request.add_header("Content-Type", "application/json")
        try:
            self._opener.open(request, json.dumps(message).encode(), _TIMEOUT_S).close()
        except HTTPError as error:
            error.close()
            if error.code not in _NEVER_ACCEPTED:
                raise OSError(f"it answered with status {error.code}") from None
            logger.warning("webhook: it rejected event %s with status %d", message["id"], error.code)
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise OSError(f"it cannot be reached ({type(cause).__name__})") from None
