"""Moved."""

from playground.analysis.confidence import Peak as Peak
from playground.analysis.confidence import Peaks as Peaks
