"""Which candidates the survey itself shows to be false. `shown_false` is all that tuning asks of it."""

from psrvote.arrays import Integers
from psrvote.columns import as_array
from psrvote.sifting.outcome import Sifting


def shown_false(sifting: Sifting) -> Integers:
    """The store's rows of the candidates with a vote whose group is interference as no pulsar could seem to be."""
    is_false = as_array(sifting.groups["is_shown_false"])[sifting.group_numbers - 1]
    return sifting.array("row")[is_false & (sifting.array("votes") > 0)]
