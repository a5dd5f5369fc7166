"""SLURM's commands, run in an environment that cannot change what they are asked."""

import os
import subprocess
from collections.abc import Collection, Mapping

from psrvote.errors import PsrvoteError, UsageError

_TIMEOUT_S = 50
_PREFIXES = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_", "DASK_", "CUDA_VISIBLE_DEVICES")
_REACH_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class SlurmError(PsrvoteError):
    """One of SLURM's commands failed. The message is its own."""


def environment(keep: Collection[str] = ()) -> dict[str, str]:
    """Our environment, without what describes the driver's own job or overrides a script, as SBATCH_TIMELIMIT does."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_PREFIXES) or name in _REACH_SLURM or name in keep
    }


def slurm(*command: str, script: str = "", env: Mapping[str, str] | None = None) -> str:
    """Run a command and return its standard output. Sites' wrappers print banners on the other."""
    try:
        done = subprocess.run(
            command,
            input=script,
            env=env or environment(),
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_TIMEOUT_S,
            check=False,
        )
    except FileNotFoundError:
        raise UsageError(f"there is no {command[0]} here; without SLURM, leave out --config") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} timed out after {_TIMEOUT_S} s") from None
    if done.returncode:
        lines = (line.removeprefix(f"{command[0]}: ").removeprefix("error: ") for line in done.stderr.splitlines())
        raise SlurmError("; ".join(filter(None, lines)) or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def own_job() -> str | None:
    """The driver's job, if it is one. A task of an array has the whole array's number, so its index is added."""
    if "SLURM_ARRAY_TASK_ID" in os.environ and "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def like_own_job(*keys: str) -> list[str]:
    """Options for sbatch that repeat those of the driver's own job, if it is one."""
    values = {key: os.environ.get(f"SLURM_JOB_{key.upper()}") for key in keys}
    return [f"--{key}={value}" for key, value in values.items() if value and value != "(null)"]
