"""Moved."""

from playground.tui.widgets.bar import Lines as Lines
