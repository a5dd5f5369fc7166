"""Where workers come from. A new scheduler is a subclass of `Cluster`, named in `CLUSTERS`."""

from psrvote_jobs.clusters.allocation import Allocation
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.clusters.local import Local
from psrvote_jobs.clusters.queue import Queue

CLUSTERS: dict[str, type[Cluster]] = {"local": Local, "slurm": Queue, "allocation": Allocation}
