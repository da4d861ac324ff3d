"""`playground models`: what the picker offers."""

import asyncio
import json
import sys
from collections.abc import Sequence

from playground.cli.main import FAILED
from playground.cli.options import add_config_option, build_registry
from playground.cli.parser import Parser
from playground.client.directory import Models, ProviderStatus, models_of, probability_mark, survey
from playground.config.loading import load_config
from playground.core.text import one_line, printable
from playground.providers.registry import Registry

VERSION = 1


def build_parser() -> Parser:
    parser = Parser(
        prog="playground models",
        description="List the models of every provider that is set up, or of those named.",
    )
    parser.add_argument("providers", nargs="*", metavar="PROVIDER")
    parser.add_argument("--refresh", action="store_true", help="ask again, whatever is cached")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    add_config_option(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    registry = build_registry(load_config(arguments.config))
    named = [name.removesuffix(":").lower() for name in arguments.providers]
    for name in named:
        registry.check_name(name)

    found = asyncio.run(_gather(registry, named, arguments.refresh))
    (_print_json if arguments.format == "json" else _print_text)(found)
    problems = {s.name: models.problem for s, models in found.items() if models and models.problem}
    for name, problem in problems.items():
        print(f"{name}: {printable(problem)}", file=sys.stderr)
    return FAILED if named and problems else 0


async def _gather(
    registry: Registry, named: list[str], refresh: bool
) -> dict[ProviderStatus, Models | None]:
    try:
        statuses = [s for s in await survey(registry) if s.name in named or not named]
        asked = [status for status in statuses if status.set_up or named]
        lists = await asyncio.gather(*(models_of(registry, s.name, refresh) for s in asked))
        return {**dict.fromkeys(statuses), **dict(zip(asked, lists, strict=True))}
    finally:
        await registry.aclose()


def _print_text(found: dict[ProviderStatus, Models | None]) -> None:
    rows = [
        (one_line(f"{status.name}:{model.name}"), probability_mark(model))
        for status, models in found.items()
        for model in (models.models if models else ())
    ]
    rows += [
        (
            f"{status.name}:",
            one_line(status.remark) + ("" if status.lacks_key else "; not asked"),
        )
        for status, models in found.items()
        if models is None
    ]
    width = min(60, max((len(name) for name, _ in rows), default=0))
    for name, remark in rows:
        print(f"{name:{width}}  {remark}".rstrip())


def _print_json(found: dict[ProviderStatus, Models | None]) -> None:
    providers = [
        {
            "name": status.name,
            "lacks_key": status.lacks_key,
            "error": (models and models.problem) or None,
            "models": models
            and [
                {"model": f"{status.name}:{m.name}", "probabilities": m.gives_probabilities}
                for m in models.models
            ],
        }
        for status, models in found.items()
    ]
    print(json.dumps({"version": VERSION, "providers": providers}))
