"""The screen of a trace's steps."""
