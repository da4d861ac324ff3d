"""The options that read files: a logged request, tools, a schema and images."""

import argparse
from pathlib import Path

from playground.cli.main import print_error
from playground.cli.standard_input import read_standard_input
from playground.importers.entries import choose_entry
from playground.importers.reading import open_requests, read_requests
from playground.importers.request import LoggedRequest
from playground.session.workbench import Workbench
from playground.wire.images import open_image
from playground.wire.tools import open_schema, open_tools, read_tool_choice


def logged_requests(arguments: argparse.Namespace) -> list[LoggedRequest]:
    """Return the requests that --request gives, or the one of them that --entry chooses."""
    if arguments.request == "-":
        requests = read_requests(read_standard_input(), "standard input")
    else:
        requests = open_requests(Path(arguments.request))
    if (entry := arguments.entry) is None:
        return requests
    return [choose_entry(requests, entry, "--entry")]


def apply_files(arguments: argparse.Namespace, workbench: Workbench) -> None:
    if arguments.tools:
        workbench.tools, notices = open_tools(arguments.tools)
        for notice in notices:
            print_error(notice)
    if arguments.tool_choice is not None:
        workbench.tool_choice = read_tool_choice(arguments.tool_choice, workbench.tools)
    if arguments.schema:
        workbench.schema = open_schema(arguments.schema)
    workbench.images = [open_image(place) for place in arguments.image]
