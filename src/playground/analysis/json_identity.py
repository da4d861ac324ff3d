"""Telling whether JSON values are equal, by a hash and not pair by pair."""

from collections.abc import Hashable


def identity(value: object) -> Hashable:
    """Return what is equal for values that are equal as JSON, where 1 is 1.0 and is not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value
