"""The settings of a simulated survey. configs/survey.yaml explains each key."""

from typing import Self

from pydantic import Field, model_validator

from psrvote.config import Settings, range_within


class Pulsars(Settings):
    """Some pulsars of one kind."""

    count: int = Field(ge=0, le=1_000_000)
    snr: range_within(2, 1e4) = (5, 50)  # type: ignore[valid-type]
    period_s: range_within(1e-3, 30) | None = None  # type: ignore[valid-type]
    days: int | None = Field(default=None, ge=1)
    scintillation_dex: float = Field(default=0, ge=0, le=1)
    harmonics: int = Field(default=1, ge=1, le=32)
    binary_share: float = Field(default=0, ge=0, le=1)
    orbit_days: range_within(0.05, 1e4) = (0.1, 100)  # type: ignore[valid-type]
    companion_suns: range_within(1e-3, 30) = (0.02, 1.4)  # type: ignore[valid-type]
    in_clusters: bool = False
    known_share: float = Field(default=0, ge=0, le=1)


class SurveyPlan(Settings):
    """Where and when a simulated survey looks, and what is there."""

    fields: int = Field(default=4, ge=1, le=1_000_000)
    field_spacing_deg: float | None = Field(default=None, gt=0, le=10)
    days: int = Field(default=1, ge=1, le=1000)
    span_days: int = Field(default=200, ge=1, le=20_000)
    beams: int = Field(default=1, ge=1, le=10_000)
    overlap: float = Field(default=0.5, gt=0, lt=1)
    beam_width_deg: float = Field(default=0.02, gt=0, le=5)
    beam_elongation: float = Field(default=1, ge=0.1, le=10)
    centre_mhz: float = Field(default=1284, ge=50, le=10_000)
    bandwidth_mhz: float = Field(default=400, gt=0)
    duration_s: float = Field(default=600, ge=60, le=40_000)
    threshold_snr: float = Field(default=5, ge=1)

    pulsars: tuple[Pulsars, ...] = ()
    clusters: int = Field(default=0, ge=0)
    cluster_dm_spread: float = Field(default=0.01, ge=0, le=0.2)
    cluster_search_range: float | None = Field(default=None, gt=0, lt=1)

    noise: int = Field(default=0, ge=0)
    decoys: int = Field(default=0, ge=0)
    decoy_snr: range_within(2, 1e4) = (5, 7)  # type: ignore[valid-type]
    local_interference: int = Field(default=0, ge=0)
    shared_interference: int = Field(default=0, ge=0)
    shared_pointings: float = Field(default=0.3, gt=0, le=1)
    interference_beams: float = Field(default=0.8, gt=0, le=1)
    interference_snr: range_within(2, 1e4) = (6, 40)  # type: ignore[valid-type]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.bandwidth_mhz > 1.5 * self.centre_mhz:
            raise ValueError("bandwidth_mhz is over 1.5 times centre_mhz")
        if self.clusters > self.fields:
            raise ValueError("there are more clusters than fields")
        if any(pulsars.in_clusters for pulsars in self.pulsars) and not self.clusters:
            raise ValueError("some pulsars are in_clusters, but clusters is 0")
        if any((pulsars.days or 0) > self.days for pulsars in self.pulsars):
            raise ValueError("some pulsars are seen on more days than the survey has")
        return self
