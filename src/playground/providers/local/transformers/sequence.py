"""Moved."""

# temporary: an import contract in pyproject.toml still names this module
