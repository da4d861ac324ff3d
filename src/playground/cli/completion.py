"""Shell completion, made from the commands' own parsers."""

import argparse

import shtab

from playground.cli.main import command_function, commands


def completion_script(app: argparse.ArgumentParser, shell: str) -> str:
    subparsers = app.add_subparsers()
    for name, summary in commands().items():
        parser = command_function(name, "build_parser")()
        subparsers.add_parser(name, parents=[parser], add_help=False, help=summary)
    for parser in (app, *subparsers.choices.values()):
        for action in parser._actions:
            if action.metavar == "FILE":
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    return shtab.complete(app, shell)
