"""The options that name a logged request."""

from playground.cli.parser import Flags
from playground.cli.standard_input import read_standard_input
from playground.importers.reading import read_requests
from playground.importers.request import LoggedRequest, choose_entry
from playground.runs.compare.requests import find_requests


def logged_requests(flags: Flags) -> list[LoggedRequest]:
    """Return the requests that --request gives, or the one of them that --entry chooses."""
    if flags["request"] != "-":
        return find_requests(flags["request"], flags["entry"])
    requests = read_requests(read_standard_input(), "standard input")
    if (entry := flags["entry"]) is None:
        return requests
    return [choose_entry(requests, entry, "--entry")]
