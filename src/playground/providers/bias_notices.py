"""Moved."""

from playground.providers.tokens import bias_notices as bias_notices
