"""Measuring where models part from a reference, by KL divergence."""
