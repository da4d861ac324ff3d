"""A pane's conversation on screen: layout, wrapping, painting and pointing."""
