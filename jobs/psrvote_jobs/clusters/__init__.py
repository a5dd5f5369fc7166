"""Where workers come from. A new scheduler is a subclass of `base.Cluster`, named in `CLUSTERS`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from psrvote.store.folder import RunFolder

if TYPE_CHECKING:
    from psrvote_jobs.clusters.base import Cluster

CLUSTERS = {
    "local": "psrvote_jobs.clusters.local:Local",
    "slurm": "psrvote_jobs.clusters.queue:Queue",
    "allocation": "psrvote_jobs.clusters.allocation:Allocation",
}
"""By name, so that listing them imports no dask."""


def cluster_for(config_file: Path | None, kind: str | None, folder: RunFolder, workers: int | None) -> "Cluster":
    """The cluster that `kind` names, or else the config. With neither, the workers are on this machine."""
    from psrvote import config
    from psrvote_jobs.clusters.config import ClusterConfig

    settings = config.read(config_file) if config_file else {"cluster": "local"}
    if kind:
        settings["cluster"] = kind
    checked = config.validate(settings, ClusterConfig, str(config_file))
    return resolve_name(CLUSTERS[checked.cluster])(checked, folder, workers)
