"""Generating and scoring, on any backend that turns token ids into logits."""
