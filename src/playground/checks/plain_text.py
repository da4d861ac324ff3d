"""Moved."""

from playground.checks.text import caseless as caseless
from playground.checks.text import keeps_case as keeps_case
from playground.checks.text import plain as plain
