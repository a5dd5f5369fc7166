"""A simulated candidate and what is known of it."""

from dataclasses import dataclass, field

from psrvote import formats
from psrvote.candidate import Candidate
from psrvote.simulate.fold import Cube, Fold
from psrvote.simulate.writers import pfd_bytes, phcx_bytes


@dataclass(frozen=True)
class Truth:
    """What was put in. Only a pulsar has the numbers."""

    kind: str
    """`pulsar`, `noise`, or the kind of interference that caused the candidate."""

    snr: float | None = None
    """The best boxcar's S/N in the profile, on average, with any interference counted as noise."""

    duty_cycle: float | None = None
    """The main component's width, with scattering and smearing."""

    period_s: float | None = None
    dm: float | None = None

    @property
    def is_pulsar(self) -> bool:
        return self.kind == "pulsar"


@dataclass(frozen=True)
class Simulated:
    truth: Truth

    cube: Cube = field(repr=False)
    """Sub-integrations × sub-bands × phase bins, aligned and dedispersed."""

    fold: Fold
    suffix: str
    """The format that it is written in."""

    position: tuple[float, float]
    mjd: float

    def file_bytes(self) -> bytes:
        """The file that `suffix` names, before any compression."""
        write = pfd_bytes if self.suffix == ".pfd" else phcx_bytes
        return write(self.cube, self.fold, self.position, self.mjd)

    def candidate(self) -> Candidate:
        """As a reader finds it in that file, with the format's own quantisation."""
        return formats.parse(self.file_bytes(), f"simulated{self.suffix}")
