"""Labelled candidates: score tables, tables of paths and labels, and folders named for their class."""

from psrvote.labelled.examples import Examples
from psrvote.labelled.loading import load_examples
from psrvote.labelled.opinions import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "Examples", "load_examples"]
