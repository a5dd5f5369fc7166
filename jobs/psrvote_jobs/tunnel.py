"""How to reach a server that listens on this machine's loopback."""

import os
import socket

import psutil


def tunnel_directions(port: int) -> str:
    """Inside a SLURM job, the way leads through the host that submitted it."""
    user, node = psutil.Process().username(), socket.gethostname()
    login = os.environ.get("SLURM_SUBMIT_HOST", node)
    jump = f" -J {user}@{login}" if login != node else ""
    return f"From another machine, first: ssh -N -L {port}:127.0.0.1:{port}{jump} {user}@{node}"
