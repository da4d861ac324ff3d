"""Measuring which parts of a prompt caused a reply."""
