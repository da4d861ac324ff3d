"""Moved."""

from playground.wire.chat.messages import chat_message as chat_message
from playground.wire.chat.messages import chat_messages as chat_messages
from playground.wire.chat.messages import chat_tool as chat_tool
from playground.wire.chat.messages import response_format as response_format
from playground.wire.messages import parsed_arguments as parsed_arguments
from playground.wire.messages import reasoning_of as reasoning_of
