"""Reading the rows of a file, as people save it."""
