"""Moved."""

from playground.providers.local.names import DTYPES as DTYPES
from playground.providers.local.names import Placement as Placement
from playground.providers.local.names import read_placement as read_placement
from playground.providers.local.names import split_placement as split_placement
from playground.providers.local.names import with_placement as with_placement
