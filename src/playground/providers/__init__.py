"""The adapters for each kind of provider. No other package knows a provider by name."""
