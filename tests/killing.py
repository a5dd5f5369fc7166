"""What a process would leave on the disk, at whichever step of its work it were killed."""

import io
import shutil
import sys

_CHANGES = {"open", "write", "fsync", "mkdir", "rmdir", "unlink", "remove", "rename", "replace", "link", "symlink"}


def _can_change_a_file(builtin):
    is_on_files = builtin.__module__ in ("posix", "io", "_io") or isinstance(builtin.__self__, io.IOBase)
    return is_on_files and builtin.__name__ in _CHANGES


def left_by_kills(folder, function, *arguments):
    """Call `function`, and return a copy of `folder` from before each call that can change a file, and from the end.

    Like SIGKILL, a copy has nothing of what the process has yet to flush, or would go on to tidy up.
    """
    copies = []

    def copy():
        copies.append(shutil.copytree(folder, folder.with_name(f"{folder.name}-{len(copies)}")))

    sys.setprofile(lambda _, event, called: event == "c_call" and _can_change_a_file(called) and copy())
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    copy()
    return copies
