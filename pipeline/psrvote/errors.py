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


class NoCandidate(BadCandidate):
    """A file that is in none of the formats, and whose name did not promise one. A run passes it over."""


class BadArchive(OSError):
    """Damage to an archive. It hides an unknown number of candidates, so it leaves a run incomplete."""


class Damaged(PsrvoteError):
    """A file of a run is missing, or is not as it was written."""

    def __str__(self) -> str:
        return f"{self.args[0]} is missing or damaged; repeat the run's command to mend it"


class Changed(PsrvoteError):
    """A file no longer holds the candidate that a run scored."""

    def __str__(self) -> str:
        return "it has changed since the run"
