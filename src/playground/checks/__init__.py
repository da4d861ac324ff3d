"""Decides whether a reply is the expected answer."""

from enum import StrEnum


class Match(StrEnum):
    EQUALS = "equals"
    CONTAINS = "contains"
    REGEX = "regex"
    NUMBER = "number"
    JSON = "json"
