"""Moved."""

from playground.client.retries import check_reply as check_reply
from playground.client.retries import default_limit_notice as default_limit_notice
from playground.client.retries import with_cause as with_cause
