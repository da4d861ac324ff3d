"""Moved."""

from playground.wire.messages import check_conversation as check_conversation
