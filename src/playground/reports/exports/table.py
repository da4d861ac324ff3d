"""Moved."""

from playground.reports.formats import is_formula as is_formula
