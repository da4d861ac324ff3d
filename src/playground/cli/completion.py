"""Shell completion, made from the commands' own parsers."""

import argparse
import importlib

import shtab

from playground.cli.main import COMMANDS


def completion_script(app: argparse.ArgumentParser, shell: str) -> str:
    commands = app.add_subparsers()
    for name, summary in COMMANDS.items():
        parser = importlib.import_module(f"playground.cli.{name}").build_parser()
        commands.add_parser(name, parents=[parser], add_help=False, help=summary)
    for parser in (app, *commands.choices.values()):
        for action in parser._actions:
            if action.metavar == "FILE":
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    return shtab.complete(app, shell)
