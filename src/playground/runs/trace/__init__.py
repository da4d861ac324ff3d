"""A program's calls as the steps of one run, which can be stopped, changed and replayed."""
