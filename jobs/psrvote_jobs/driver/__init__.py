"""The one process that plans a run, hands out its jobs and writes its results. Start with `stages`."""
