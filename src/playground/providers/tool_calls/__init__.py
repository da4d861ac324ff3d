"""Learns how a chat template writes tool calls, and parses them out of a reply."""
