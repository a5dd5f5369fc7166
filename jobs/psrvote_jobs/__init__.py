"""Running psrvote at scale: planning, jobs, clusters and the commands."""
