"""Moved."""

from playground.providers.local.decoding.score import score_batch as score_batch
