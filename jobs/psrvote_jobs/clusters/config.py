"""The cluster config. configs/slurm.yaml explains every key."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from psrvote.config import Settings
from psrvote_jobs.clusters import CLUSTERS

_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_MEMORY = re.compile(r"(\d+(?:\.\d+)?) *([MGT])(?:i?B)?", re.IGNORECASE)


def seconds_in(text: str) -> int | None:
    """The seconds in a time as SLURM writes it, or None for anything else, such as UNLIMITED."""
    if not (match := _TIME.fullmatch(text.strip())):
        return None
    days, *rest = match.groups()
    numbers = [int(part) for part in rest if part is not None]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    return int(days or 0) * 86_400 + sum(number * unit for number, unit in zip(numbers, units, strict=False))


def _cluster(value: object) -> str:
    if (name := str(value).lower()) not in CLUSTERS:
        raise ValueError(f"{value!r} is none of {', '.join(CLUSTERS)}")
    return name


def _walltime(value: object) -> str:
    if not seconds_in(str(value)):
        raise ValueError(f"{value!r} is not a time such as 30 (minutes), 01:00:00 or 2-00:00:00")
    return str(value).strip()


def _memory(value: object) -> str:
    """The amount in SLURM's units, in which a G is 1024 M, so that 16GB asks for 16G."""
    if not (match := _MEMORY.fullmatch(str(value).strip())):
        raise ValueError(f"{value!r} is not an amount with a unit, such as 8G or 4000M")
    megabytes = round(float(match[1]) * 1024 ** "MGT".index(match[2].upper()))
    if not megabytes:
        raise ValueError("it cannot be 0")
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _directive(text: str) -> str:
    text = text.removeprefix("#SBATCH").strip()
    if not text.startswith("-") or "\n" in text:
        raise ValueError(f"{text!r} is not one sbatch option, such as --qos=long")
    return text


def _name(value: object) -> str:
    if not isinstance(value, str | int) or not re.fullmatch(r"[\w.,:@+/-]+", str(value)):
        raise ValueError(f"{value!r} is not a name")
    return str(value)


Name = Annotated[str, BeforeValidator(_name)]
Memory = Annotated[str, BeforeValidator(_memory)]


class ClusterConfig(Settings):
    """Where workers run, and what their jobs ask for."""

    cluster: Annotated[str, BeforeValidator(_cluster)] = "slurm"

    account: Name | None = None
    partition: Name | None = None
    walltime: Annotated[str, BeforeValidator(_walltime)] = "01:00:00"
    cores: int = Field(default=4, ge=1, le=1024)
    memory: Memory | None = "8G"
    memory_per_core: Memory | None = None
    gpus: Annotated[Name, StringConstraints(pattern=r"^([\w.-]+:)?\d+$")] = "0"
    max_jobs: int = Field(default=25, ge=1, le=10_000)
    directives: tuple[Annotated[str, AfterValidator(_directive)], ...] = ()

    modules: tuple[Name, ...] = ()
    prologue: tuple[str, ...] = ()
    interface: Name | None = None
    driver_interface: Name | None = None

    dashboard_port: int = Field(default=8787, ge=0, le=65_535)
    dashboard_open: bool = False
    start_seconds: float = Field(default=300, gt=0)
    stall_seconds: float = Field(default=60, gt=0)

    def directive(self, long: str, short: str | None = None) -> str | None:
        """The value that the directives give one of sbatch's options, in any of its spellings."""
        names = f"--{long}[= ]|-{short} ?" if short else f"--{long}[= ]"
        values = re.findall(rf"(?:^| )(?:{names}) *(\S+)", " ".join(self.directives))
        return values[-1] if values else None

    @property
    def setup(self) -> list[str]:
        """The shell lines that come before a worker."""
        return ["set -e", *(f"module load {name}" for name in self.modules), *self.prologue]
