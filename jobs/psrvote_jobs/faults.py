"""The faults that users can mend, each told in one line."""

import errno
import resource

from psrvote.errors import PsrvoteError

_FULL = "; free some space or use another disk, and the same command goes on from here"
_ADVICE = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: "; raise the limit (ulimit -f), and the same command goes on from here",
}
_PROCESSES = "no more processes or threads may be started; raise the limit (ulimit -u), or use fewer --workers"


def in_one_line(error: BaseException) -> str | None:
    """What to tell the user of an error, or None for a fault of our code."""
    cause: BaseException | None = error  # dask wraps what went wrong, so the causes are looked at too.
    while cause:
        number = getattr(cause, "errno", None)
        if number in (errno.EMFILE, errno.ENFILE):
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            return f"too many open files; raise the limit of {limit:,} (ulimit -n), or use fewer --workers"
        if number == errno.EAGAIN or "can't start new thread" in str(cause):
            return _PROCESSES
        if number == errno.ENOMEM or isinstance(cause, MemoryError):
            return "out of memory; ask for more, or use fewer --workers"
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror or error}{_ADVICE.get(error.errno or 0, '')}"
    return str(error) if isinstance(error, PsrvoteError) else None


def allow_open_files() -> None:
    """Raise the limit on open files, since the usual 1,024 is too low for a thousand workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
