"""Pure arithmetic on distributions and replies."""
