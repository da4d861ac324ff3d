"""Hugging Face checkpoints, run by transformers and torch."""
