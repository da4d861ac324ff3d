"""Reading requests as programs send and log them: bodies, curl commands, logs, tools, schemas."""
