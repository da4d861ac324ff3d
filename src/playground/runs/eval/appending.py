"""Moved."""

from playground.runs.eval.authoring import append_row as append_row
