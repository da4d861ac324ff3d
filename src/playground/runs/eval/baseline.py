"""Moved."""

from playground.runs.eval.variants import counterpart as counterpart
from playground.runs.eval.variants import earlier_scores as earlier_scores
from playground.runs.eval.variants import sure_changes as sure_changes
