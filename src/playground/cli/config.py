"""`playground config`: where the file is, what is in force, and a file to start from."""

import re
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from playground.cli.options import add_config_option, build_registry
from playground.cli.parser import Parser
from playground.config.files import bundled
from playground.config.lineups import lineup_table
from playground.config.loading import VERSION, config_path, load_config
from playground.config.presets import lineups_of, presets_of
from playground.config.saved_theme import saved_theme_path
from playground.core.errors import UsageError, reason
from playground.core.params import plain_params
from playground.core.secrets import hide_secrets, redact_all
from playground.core.text import one_line, printable
from playground.tui.actions import ACTIONS
from playground.tui.keymap import Keymap
from playground.tui.themes import Themes


def build_parser() -> Parser:
    parser = Parser(
        prog="playground config",
        description="Show the config file's path, and the settings in force, as TOML.",
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--path", action="store_true", help="print only the path")
    only.add_argument("--init", action="store_true", help="write a starter file, if there is none")
    add_config_option(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    path = config_path(arguments.config)
    if arguments.init:
        _write_starter(path)
    if arguments.init or arguments.path:
        print(path)
        return 0
    config = load_config(arguments.config)
    registry, keymap = build_registry(config), Keymap(config.keys)
    presets, lineups = presets_of(config), lineups_of(config)
    theme = Themes().chosen(config)
    settings = {
        "version": VERSION,
        "theme": theme.name,
        "history": config.history,
        "keep_loaded": config.keep_loaded,
        "presets": {name: plain_params(presets.load(name)) for name in presets.names()},
        "lineups": {name: lineup_table(lineups.load(name)) for name in lineups.names()},
        "providers": {
            name: hide_secrets(registry.provider(name).settings) for name in registry.names()
        },
        "keys": {
            name: keys if len(keys) > 1 else keys[0]
            for name in ACTIONS
            if (keys := keymap.keys(name))
        },
    }
    print(f"# {one_line(str(path))}" + ("" if path.exists() else " (not there; --init writes it)"))
    if theme.saved:
        print(f"# The theme was chosen in the app, and is in {one_line(str(saved_theme_path()))}")
    elif theme.notice:
        print(f"# {one_line(theme.notice)}")
    print(printable(redact_all(tomli_w.dumps(settings))), end="")
    return 0


def _write_starter(path: Path) -> None:
    """Write the example config, with everything but its version commented out."""
    example = bundled("config.example.toml").read_text(encoding="utf-8")
    body = example[example.index("version =") :]
    starter = re.sub(r"^(?!version|#|$)", "# ", body, flags=re.MULTILINE)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write("# Remove the # before the lines that you want.\n\n" + starter)
    except FileExistsError:
        raise UsageError(f"{path} is there already, and was left as it is.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None
