"""Panes and their runs, shared by the app and the command line."""
