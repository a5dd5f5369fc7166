"""Known pulsars, groups and signals seen everywhere. Sifting annotates candidates and deletes none."""

from psrvote.sifting.catalogue import Catalogue, load_catalogue
from psrvote.sifting.groups import Groups, find_groups
from psrvote.sifting.known import Matches, match_known
from psrvote.sifting.signals import Signals

__all__ = ["Catalogue", "Groups", "Matches", "Signals", "find_groups", "load_catalogue", "match_known"]
