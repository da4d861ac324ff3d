"""Moved."""

from playground.importers.request import as_request as as_request
from playground.importers.request import choose_entry as choose_entry
