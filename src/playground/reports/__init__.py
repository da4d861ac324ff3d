"""Replies as people and scripts read them: summaries, JSON and exports."""
