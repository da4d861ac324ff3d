"""The screen that shows which part of a prompt caused a reply."""
