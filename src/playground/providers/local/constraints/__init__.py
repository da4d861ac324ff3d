"""Constrains a reply to a JSON Schema or a tool choice, with llguidance."""
