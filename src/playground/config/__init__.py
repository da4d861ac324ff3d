"""The config's schema, and the files that users write: credentials, presets and themes."""
