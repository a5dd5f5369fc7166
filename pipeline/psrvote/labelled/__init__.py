"""Labelled candidates: score tables, tables of paths and labels, and folders named for their class."""

from psrvote.labelled.examples import Examples
from psrvote.labelled.labels import FORMAT_VERSION
from psrvote.labelled.loading import load_examples

__all__ = ["FORMAT_VERSION", "Examples", "load_examples"]
