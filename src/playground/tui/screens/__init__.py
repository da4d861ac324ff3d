"""The main screen, and the bars at its top and bottom."""
