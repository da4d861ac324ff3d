"""Generates and scores text, on any backend that turns token ids into logits."""
