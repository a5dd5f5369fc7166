"""Kill a real process at a chosen step of its work on files."""

import io
import os
import signal
import sys
import traceback
import warnings
from itertools import count

_CHANGES = {"open", "write", "fsync", "mkdir", "rmdir", "unlink", "remove", "rename", "replace", "link", "symlink"}


def _can_change_a_file(builtin):
    is_on_files = builtin.__module__ in ("posix", "io", "_io") or isinstance(builtin.__self__, io.IOBase)
    return is_on_files and builtin.__name__ in _CHANGES


def killed_at(step, function, *arguments):
    """Call `function` in a child that gets SIGKILL before its `step`th call that can change a file.

    Returns False if the child finished first.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of forking a process with threads.
        child = os.fork()
    if child == 0:
        steps = count()

        def watch(_, event, called):
            if event == "c_call" and _can_change_a_file(called) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.setprofile(watch)
            function(*arguments)
            os._exit(0)
        finally:
            sys.setprofile(None)
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0
