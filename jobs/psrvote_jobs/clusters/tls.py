"""Keeps one closed TLS connection from breaking the others. The driver imports it, and workers preload it.

Some builds of Python leave a broken pipe in OpenSSL's error queue, which all of a thread's connections share.
The next of them that has to wait for data then raises that error as its own.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any


def _leaving_no_error(method: Callable[..., Any]) -> Any:
    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # This is the only way to empty the queue from Python: refusing a cipher list does.
                with suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _leaving_no_error(ssl.SSLSocket.read)
    send = _leaving_no_error(ssl.SSLSocket.send)
    do_handshake = _leaving_no_error(ssl.SSLSocket.do_handshake)


ssl.SSLContext.sslsocket_class = _Socket
