"""Moved."""

from playground.session.conversation import open_answer as open_answer
from playground.session.conversation import rerun_without as rerun_without
