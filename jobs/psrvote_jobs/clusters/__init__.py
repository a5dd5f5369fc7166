"""Where workers come from. A new scheduler is a subclass of `base.Cluster`, named in `CLUSTERS`."""

CLUSTERS = {
    "local": "psrvote_jobs.clusters.local:Local",
    "slurm": "psrvote_jobs.clusters.queue:Queue",
    "allocation": "psrvote_jobs.clusters.allocation:Allocation",
}
"""By name, so that listing them imports no dask."""
