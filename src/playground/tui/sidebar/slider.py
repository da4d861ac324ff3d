"""Moved."""

from playground.tui.sidebar.controls import Slider as Slider
