"""The widgets that the main screen is built from."""
