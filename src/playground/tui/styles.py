"""Moved."""

from playground.tui.themes import Styles as Styles
