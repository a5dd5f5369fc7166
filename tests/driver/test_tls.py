import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from psrvote_jobs.clusters import tls  # noqa: F401


def connected(key):
    """The client's and the server's end of a TLS connection."""
    near, far = socket.socketpair()
    server = key.get_listen_args("scheduler")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(server.wrap_socket, far, server_side=True)
        return key.get_connection_args("worker")["ssl_context"].wrap_socket(near), accepted.result()


def test_a_broken_pipe_on_one_connection_leaves_another_alone():
    """Without the remedy this fails in the conda environment, with Python 3.11.17 and OpenSSL 3.6."""
    key = Security.temporary()
    (its_peer, healthy), (broken, gone) = connected(key), connected(key)
    with healthy, its_peer, broken:
        gone.close()
        with pytest.raises(OSError):
            broken.send(b"anyone there?")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
