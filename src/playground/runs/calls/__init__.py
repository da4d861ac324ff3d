"""A program's calls, as `serve` keeps them."""
