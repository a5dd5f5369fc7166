"""A run on disk: candidates.zarr, and the blocks that are on their way into it. Start with `ledger`.

docs/reference/stored-formats.md describes every file. `folder` and `record` need only the standard library.
"""
