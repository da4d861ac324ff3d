"""`verify`: why the same model answers differently after export, or on a server."""
