"""Moved."""

from playground.runs.eval.authoring import EXPECTED as EXPECTED
from playground.runs.eval.authoring import can_be_row as can_be_row
from playground.runs.eval.authoring import flags_for as flags_for
from playground.runs.eval.authoring import row_of as row_of
