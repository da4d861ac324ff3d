"""Moved."""

from playground.wire.chat_messages import MESSAGE_FIELDS as MESSAGE_FIELDS
from playground.wire.chat_messages import chat_message as chat_message
from playground.wire.chat_messages import chat_tool as chat_tool
from playground.wire.chat_messages import read_message as read_message
from playground.wire.chat_messages import response_format as response_format
