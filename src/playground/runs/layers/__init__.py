"""Looks inside a model: the logit lens, patching, and where two models part."""
