"""The form and the screen of a training file's loss."""
