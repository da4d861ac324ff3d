"""Tool calls as text: how a chat template writes them, and reading them out of a reply."""
