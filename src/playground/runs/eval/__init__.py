"""Prompt sets: every row of a file under every variant, judged and summed up."""
