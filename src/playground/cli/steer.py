"""`playground steer`: makes a control vector from pairs of contrasting texts."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from playground.cli.headless import EXIT_STATUSES, until_interrupted
from playground.cli.main import FAILED, INTERRUPTED, print_error
from playground.cli.options import add_model_options, build_workbench
from playground.cli.parser import Parser
from playground.cli.views import ProgressLine
from playground.config.loading import load_config
from playground.core.errors import ModelError
from playground.core.text import printable
from playground.importers.data import DataFile
from playground.reports.quantities import format_count
from playground.runs.layers.vectors import check_pairs, check_vector_path, make_vector, read_pairs


def build_parser() -> Parser:
    parser = Parser(
        prog="playground steer",
        usage="playground steer -m MODEL [PAIRS] [--pair TEXT OPPOSITE]... -o FILE",
        description="Make a control vector, which --steer and llama.cpp's --control-vector take.",
        epilog=EXIT_STATUSES,
    )
    add = parser.add_argument
    add("path", nargs="?", metavar="PAIRS", help="a table with the columns positive and negative")
    add("--pair", nargs=2, action="append", default=[], metavar=("TEXT", "OPPOSITE"),
        help="a text to steer to, and one to steer from; repeatable")  # fmt: skip
    add("--layers", default="", metavar="A..B", help="where to add it; default: the middle one")
    add("-o", "--output", type=Path, metavar="FILE", help="the vector's GGUF file")
    add("--force", action="store_true", help="replace a file that is there")
    add_model_options(parser)
    parser.set_defaults(lineup=None)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    flags = parser.read(argv)
    if len(flags["model"]) != 1 or not (path := flags["output"]):
        parser.error("Name one model with -m, and the vector's file with -o")
    check_vector_path(path, flags["force"])
    read = read_pairs(DataFile(flags["path"])) if flags["path"] else []
    pairs = check_pairs([*read, *flags["pair"]])
    workbench = build_workbench(flags, load_config(flags["config"]))

    async def make(progress: ProgressLine) -> None:
        asked = workbench.panes[0].model, pairs, path, flags["layers"]
        layers = await make_vector(workbench.client, *asked, progress.show_loading)
        progress.close()
        where = f"layers {layers[0]} to {layers[-1]}" if len(layers) > 1 else f"layer {layers[0]}"
        made = f"Wrote {path}, from {format_count(len(pairs), 'pair')}, for {where}."
        print(printable(f"{made} To use it: --steer {shlex.quote(f'{path}=2')}"))

    async def run() -> int:
        try:
            with closing(ProgressLine()) as progress:
                if (task := await until_interrupted(make(progress))).cancelled():
                    return INTERRUPTED
            task.result()
        except ModelError as error:
            print_error(error.message)
            return FAILED
        finally:
            await workbench.aclose()
        return 0

    return asyncio.run(run())
