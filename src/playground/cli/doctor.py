"""`playground doctor`: checks the set-up, or probes a model."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from playground.cli.main import FAILED
from playground.cli.options import add_config_option, build_registry
from playground.cli.parser import Parser
from playground.client.directory import models_of, survey
from playground.client.model_client import ModelClient
from playground.client.probes import Finding, probe
from playground.config.loading import Config, load_config
from playground.config.themes import read_theme, theme_files
from playground.core.errors import UsageError
from playground.core.extras import EXTRAS, install_command, is_installed
from playground.core.request import ModelRef
from playground.core.text import printable
from playground.providers.registry import Registry
from playground.tui.keymap import Keymap
from playground.tui.themes import Themes

_MARKS = {True: "✓", False: "✗", None: "·"}


def build_parser() -> Parser:
    parser = Parser(
        prog="playground doctor",
        description="Check the config, the extras, the keys and the servers that are set up.",
    )
    parser.add_argument(
        "-m", "--model", action="append", default=[],
        help="instead, send this model three tiny requests to learn what its numbers are",
    )  # fmt: skip
    add_config_option(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    config = load_config(arguments.config)
    Themes().chosen(config)
    Keymap(config.keys)
    client = ModelClient(build_registry(config))
    models = [client.registry.resolve(model) for model in arguments.model]
    return asyncio.run(_examine(client, models, config))


async def _examine(client: ModelClient, models: list[ModelRef], config: Config) -> int:
    reports = {str(model): probe(client, model) for model in models}
    exit_status = 0
    try:
        for title, findings in (reports or {"": _check_set_up(client.registry, config)}).items():
            if title:
                print(printable(title))
            async for topic, answer, good in findings:
                print(f"{_MARKS[good]} {topic:22} {printable(answer)}", flush=True)
                exit_status = FAILED if good is False else exit_status
    finally:
        await client.aclose()
    return exit_status


async def _check_set_up(registry: Registry, config: Config) -> AsyncIterator[Finding]:
    file, exists = str(config.path), config.path.exists()
    yield Finding(
        "config", file if exists else f"none, which is fine; it would be {file}", exists or None
    )
    for name, path in theme_files().items():
        try:
            read_theme(path)
        except UsageError as error:
            yield Finding(f"theme {name}", str(error), False)
    for extra in EXTRAS:
        if is_installed(extra):
            yield Finding(f"{extra} extra", "installed", True)
        else:
            yield Finding(f"{extra} extra", f"not installed: {install_command(extra)}")
    statuses = await survey(registry)
    lists = {
        s.name: asyncio.create_task(models_of(registry, s.name, refresh=True))
        for s in statuses
        if s.set_up
    }
    for status in statuses:
        name, remark = status.name, status.remark
        if name not in lists:
            wanted = status.broken or name in registry.configured
            asked = "" if status.lacks_key or wanted or "extra" in remark else "; not asked"
            yield Finding(name, remark + asked, False if wanted else None)
        elif problem := (await lists[name]).problem:
            yield Finding(name, problem, False)
        else:
            count = len((await lists[name]).models)
            yield Finding(name, f"{remark}; {count} model{'' if count == 1 else 's'}", True)
