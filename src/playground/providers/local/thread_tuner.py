"""Moved."""

from playground.providers.local.worker import ThreadTuner as ThreadTuner
