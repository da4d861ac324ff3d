"""The sidebar of parameters, and its controls."""
