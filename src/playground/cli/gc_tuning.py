"""Keeping Python's garbage collector from holding up streams."""

import gc

# At Python's default of 700, short-lived objects survive into all three generations.
_ALLOCATIONS_PER_COLLECTION = 5000


def collect_rarely() -> None:
    """Leave what exists now, which is mostly modules, out of every later collection."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
