"""Panes, their conversations, and branching."""
