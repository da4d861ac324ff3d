"""What lives on disk: config and themes."""
