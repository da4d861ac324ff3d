"""Moved."""

from playground.providers.local.transformers.shortcuts import LEVELS as LEVELS
from playground.providers.local.transformers.shortcuts import Level as Level
