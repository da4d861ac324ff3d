"""Holding a reply to a schema or to a tool choice, with llguidance."""
