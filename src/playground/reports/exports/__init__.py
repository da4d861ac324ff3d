"""Moved."""

from playground.reports.formats import free_path as free_path
from playground.reports.formats import write_file as write_file
