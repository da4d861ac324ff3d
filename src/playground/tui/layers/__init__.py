"""The screen that looks inside a model."""
