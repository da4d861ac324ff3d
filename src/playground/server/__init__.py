"""The HTTP server, which answers for any model. The protocols that it speaks are in `wire`."""
