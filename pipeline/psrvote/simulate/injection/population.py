"""Which pulsars are injected. configs/population.yaml explains each key."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from psrvote.config import Settings
from psrvote.simulate.chance import Chance
from psrvote.simulate.observation import Observation
from psrvote.simulate.pulsar import Pulsar, draw_pulsar, scattering_at


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    return min(ends), max(ends)


def _range(lowest: float, highest: float) -> Any:
    end = Annotated[float, Field(ge=lowest, le=highest)]
    both = BeforeValidator(lambda ends: ends if isinstance(ends, list | tuple) else (ends, ends))
    return Annotated[tuple[end, end], both, AfterValidator(_ascending)]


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
        """What is not given suits what is: a fast pulsar has a wide pulse, and a DM that leaves it standing."""
        period, dm = (chance.log_uniform(*ends) if ends else None for ends in (self.period_s, self.dm))
        pulsar = draw_pulsar(chance, observation, period)
        if dm is not None:
            pulsar = replace(pulsar, dm=dm, scattering_s=scattering_at(chance, observation, dm))
        given = {name: getattr(self, name) for name in ("duty_cycle", "scattering_s")}
        return replace(pulsar, **{name: chance.log_uniform(*ends) for name, ends in given.items() if ends})
