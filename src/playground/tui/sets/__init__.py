"""The screen of a prompt set, and its dialogs."""
