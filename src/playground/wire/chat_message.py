"""Moved."""

from playground.wire.chat.messages import MESSAGE_FIELDS as MESSAGE_FIELDS
from playground.wire.chat.messages import read_message as read_message
