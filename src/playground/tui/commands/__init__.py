"""Actions that involve more than one widget. Each module is imported when it is first used.

A command takes the main screen, and raises `UsageError` to say why it cannot be done.
If the token's menu should know that in advance, the rule goes in `availability`.
"""
