"""The form that starts a shrink, and the screen that shows it."""
