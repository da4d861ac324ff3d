"""Pure functions on distributions, replies, schemas and templates. Nothing here does any I/O."""
