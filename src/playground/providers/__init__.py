"""Adapters, and the only layer that knows a provider by name."""
