"""`loss`: which tokens of a training file are trained on, and which rows are bad."""
