"""Keeping Python's garbage collector from holding up streams."""

import gc

# At Python's 700, each painted row or open request lives to be looked through three times.
_ALLOCATIONS_PER_COLLECTION = 5000


def collect_rarely() -> None:
    """Leave what exists now, which is mostly modules, out of every later collection."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
