"""Moved."""

from playground.providers.chat_renderer import Template as Template
from playground.providers.chat_renderer import make_template as make_template
