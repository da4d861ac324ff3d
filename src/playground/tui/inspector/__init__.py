"""The card that shows a token's alternatives."""
