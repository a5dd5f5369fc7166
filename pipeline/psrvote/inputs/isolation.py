"""Scoring in a child process, so that a file that crashes or hangs it harms nothing else."""

import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from psrvote.cores import die_with
from psrvote.errors import BadCandidate
from psrvote.inputs.scoring import Measured, measure, panels_of, prepare
from psrvote.kernel_cache import telling_of_compilation

_TRIES = 2  # Once may be chance, such as the kernel looking for memory.


class Isolated:
    """`prepare` and `measure`, one file at a time, in a child that is replaced when it dies or stalls."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._child: tuple[BaseProcess, Connection] | None = None

    def __call__(self, path: str, data: bytes, scores: str) -> Measured:
        for _ in range(_TRIES):
            process, pipe = self._child = self._child or _start()
            try:
                pipe.send((path, data, scores))
                answer = _answer(pipe, self._timeout_s)
            except TimeoutError:
                fault = f"hung: scoring it did not end in {self._timeout_s:g} s"
            except (EOFError, ConnectionError):
                process.join()
                fault = f"crashed: scoring it ended the process ({_ending(process.exitcode or 0)})"
            else:
                if isinstance(answer, Exception):
                    raise answer
                return answer
            self.close()
        raise BadCandidate(fault)

    def close(self) -> None:
        if self._child:
            process, pipe = self._child
            process.kill()
            process.join()
            pipe.close()
            self._child = None


def _answer(pipe: Connection, timeout_s: float) -> Measured | Exception:
    """The child's answer. Time that it spends compiling is no file's fault, and is not counted."""
    message = False
    while pipe.poll(None if message else timeout_s):
        if not isinstance(message := pipe.recv(), bool):
            return message
    raise TimeoutError


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, os.getpid()), daemon=True)
    process.start()
    theirs.close()
    ours.recv()  # A child that cannot even start raises here, and no file is blamed.
    return process, ours


def _serve(pipe: Connection, parent: int) -> None:
    die_with(parent)
    pipe.send(None)
    while True:
        path, data, scores = pipe.recv()
        try:
            with telling_of_compilation(pipe.send):
                measured = measure(prepare(path, data, scores), scores)
                measured = measured._replace(plots=panels_of(measured))
            pipe.send(measured)
        except Exception as error:
            pipe.send(error)


def _ending(code: int) -> str:
    return (signal.strsignal(-code) or f"signal {-code}").lower() if code < 0 else f"exit status {code}"
