"""Comparisons: the conversations in a set of panes."""
