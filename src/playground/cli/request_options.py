"""The options that name a logged request."""

import argparse
from pathlib import Path

from playground.cli.standard_input import read_standard_input
from playground.importers.reading import open_requests, read_requests
from playground.importers.request import LoggedRequest, choose_entry


def logged_requests(arguments: argparse.Namespace) -> list[LoggedRequest]:
    """Return the requests that --request gives, or the one of them that --entry chooses."""
    if arguments.request == "-":
        requests = read_requests(read_standard_input(), "standard input")
    else:
        requests = open_requests(Path(arguments.request))
    if (entry := arguments.entry) is None:
        return requests
    return [choose_entry(requests, entry, "--entry")]
