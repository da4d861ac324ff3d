"""`shrink`: the smallest request that still goes wrong, and whether that is the cause."""
