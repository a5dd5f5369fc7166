"""Where injected pulsars would rank among a run's groups, and so what share of pulsars its best groups hold."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.columns import as_array, with_columns
from psrvote.run import Run
from psrvote.sifting.detections import detections_of, extended
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.signals import Signals
from psrvote.sifting.sources import GROUP

BEST = (10, 30, 100, 300, 1000, 3000)
"""A run lists every group that is so near the top."""

SNR_EDGES = (0, 5, 6, 8, 10, 12, 15, 20, 50, 100, np.inf)


class Held(NamedTuple):
    """A row of best.csv: of the injections with a true S/N from `low` up to `high`, those in the `best` groups."""

    best: int
    low: float
    high: float
    injected: int
    kept: int
    percent: float
    percent_low: float
    percent_high: float

    @property
    def share(self) -> str:
        """As in "91 ± 2 %", or "100 % (78 to 100)" where the interval is lopsided."""
        below, above = self.percent - self.percent_low, self.percent_high - self.percent
        if abs(below - above) < 1:
            return f"{self.percent:.0f} ± {(below + above) / 2:.0f} %"
        return f"{self.percent:.0f} % ({self.percent_low:.0f} to {self.percent_high:.0f})"

    def __str__(self) -> str:
        return f"the best {self.best:,} groups hold {self.share} of pulsars at S/N {self.low:g} to {self.high:g}"


def with_ranks(injections: pa.Table, hosts: Integers, run: Run, sifting: Sifting) -> pa.Table:
    """With each one's `log_odds`, and the `rank` that it would take among the groups that are not known pulsars.

    It is weighed as a lone fold in its host's pointing. A real pulsar that comes back, or fills beams, does better.
    """
    facts = run.read(Signals.__annotations__, hosts)
    own = {name: injections[name] for name in ("period_s", "dm", "snr")}
    signals = Signals.from_columns(with_columns(facts, duty_cycle=injections["true_duty_cycle"], **own)).plausible()
    groups = extended(detections_of(signals, injections["votes"], injections["probability"]), GROUP)
    groups["is_heard"] = True
    log_odds = sifting.background.weigh(groups)[0].log_odds.astype(np.float32)
    rivals = as_array(sifting.groups["log_odds"])[sifting.best_groups(len(sifting.groups)) - 1]
    return with_columns(injections, log_odds=log_odds, rank=np.searchsorted(-rivals, -log_odds, "right") + 1)
