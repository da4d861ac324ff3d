"""Reading requests as programs send and log them, and the rows of data files."""
