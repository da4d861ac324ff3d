"""Moved."""

from playground.runs.diff.views import diff_view as diff_view
