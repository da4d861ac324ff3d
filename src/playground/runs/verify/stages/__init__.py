"""The stages between a request and its reply. Each has a `check`, which takes a `Pair`."""
