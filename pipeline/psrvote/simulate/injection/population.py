"""Which pulsars are injected. configs/population.yaml explains each key."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from psrvote.config import Settings
from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import Observation
from psrvote.simulate.pulsar import Pulsar, draw_pulsar, scattering_at


def _range(lowest: float, highest: float) -> Any:
    """The type of a setting that is two ends within these limits, in either order, or one value for both."""
    end = Annotated[float, Field(ge=lowest, le=highest)]
    as_pair = BeforeValidator(lambda ends: ends if isinstance(ends, list | tuple) else (ends, ends))
    ascending = AfterValidator(lambda ends: (min(ends), max(ends)))
    return Annotated[tuple[end, end], as_pair, ascending]


class Population(Settings):
    snr: _range(0.1, 1e4) = (5, 50)  # type: ignore[valid-type]
    period_s: _range(5e-4, 1e3) | None = None  # type: ignore[valid-type]
    dm: _range(0.01, 1e4) | None = None  # type: ignore[valid-type]
    duty_cycle: _range(1e-3, 0.6) | None = None  # type: ignore[valid-type]
    scattering_s: _range(1e-9, 10) | None = None  # type: ignore[valid-type]
    variable: bool = True
    harmonics: bool = True
    rough_share: float = Field(default=0, ge=0, le=1)
    channels: int | None = Field(default=None, ge=1, le=1 << 20)
    sample_time_s: float = Field(default=6.4e-5, gt=0, le=1)

    def draw(self, chance: Chance, observation: Observation) -> Pulsar:
        """One pulsar. What is not given suits what is: a fast one has a wide pulse, and a DM that leaves it sharp."""
        period = chance.log_uniform(*self.period_s) if self.period_s else None
        dm = chance.log_uniform(*self.dm) if self.dm else None
        pulsar = draw_pulsar(chance, observation, period)
        if dm is not None:
            pulsar = replace(pulsar, dm=dm, scattering_s=scattering_at(chance, observation, dm))
        if self.duty_cycle:
            pulsar = replace(pulsar, duty_cycle=chance.log_uniform(*self.duty_cycle))
        if self.scattering_s:
            pulsar = replace(pulsar, scattering_s=chance.log_uniform(*self.scattering_s))
        return pulsar
