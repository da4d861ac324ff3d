"""Compares JSON values by hashing, so that `uniqueItems` need not compare every pair."""

from collections.abc import Hashable


def identity(value: object) -> Hashable:
    """Return a hashable key that equal JSON values share. 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value
