"""Moved."""

from playground.checks.text import LETTER as LETTER
from playground.checks.text import Place as Place
from playground.checks.text import continues_word as continues_word
from playground.checks.text import find_words as find_words
