"""The commands. Each module holds the click command of its own name.

A command imports numpy, numba, dask and torch inside its function, so that `psrvote --help` is quick.
"""
