"""Moved."""

from playground.config.files import encoding_of as encoding_of
from playground.importers.data.reading import read_lines as read_lines
