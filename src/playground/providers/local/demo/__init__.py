"""The built-in n-gram models, which need no download."""
