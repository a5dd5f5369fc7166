"""The faults that psrvote explains in one line. I/O errors stay `OSError`s."""


class PsrvoteError(Exception):
    """Something that the user can mend. The message names the cause."""

    exit_status = 1


class UsageError(PsrvoteError):
    """A wrong path, option, config, table or model."""

    exit_status = 2


class BadCandidate(PsrvoteError):
    """A fault in a candidate file's content. The message reads "cause: detail".

    The cause is one of `empty`, `truncated`, `corrupt`, `oversized` and `unsupported`.
    """
