"""Moved."""

from playground.providers.tokens import Detokenizer as Detokenizer
