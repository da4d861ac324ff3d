"""The screen of a verification."""
