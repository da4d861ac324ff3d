"""Moved."""

from playground.config.loading import Config as Config
from playground.config.loading import load_config as load_config
