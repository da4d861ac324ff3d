"""Models behind HTTP: one module per wire protocol, over one transport."""
