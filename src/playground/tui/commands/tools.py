"""Commands that set the tools, the schema and the images, and answer tool calls."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from playground.core.settings import NO_SCHEMA, Settings
from playground.core.text import excerpt
from playground.core.tools import TOOL_CHOICES, OutputSchema, Tool, named_tool
from playground.reports.summary import format_image
from playground.session import tool_results
from playground.session.pane import Pane
from playground.session.tool_results import CallKey
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.edit import EditDialog
from playground.tui.dialogs.file_chooser import FileChooser, ImageChooser
from playground.tui.screens.main import MainScreen
from playground.wire.images import open_image
from playground.wire.tools import open_schema, open_tools, parse_json, read_schema, read_tools

_TOOL_SHAPE = 'A list such as [{"name": "tide", "description": "…", "parameters": SCHEMA}].'
_SCHEMA_SHAPE = 'A JSON Schema, such as {"type": "object", "properties": {…}}.'
_OWN = {"tools", "tool_choice", "schema"}


class ToolMenu(Menu[Callable[[MainScreen], object]]):
    """Chooses what to change of the tools, the schema and the images."""


def choose(screen: MainScreen) -> None:
    workbench, settings, pane = screen.state.workbench, _settings(screen), _scope(screen)
    names = excerpt(", ".join(tool.name for tool in settings.tools or ()), 36)
    schema = settings.sent_schema
    options: list[tuple[Item, Callable[[MainScreen], object]]] = [
        (Item("Edit the tools" if names else "Write or paste tools", names), _edit_tools),
        (Item("Open tools from a file"), _open_tools),
    ]
    if names:
        options += [
            (Item("Set the tool choice", settings.tool_choice or "unset"), _pick_choice),
            (Item("Remove the tools"), partial(_set_tools, read=((), []))),
        ]
    options += [
        (Item("Edit the schema" if schema else "Write or paste a schema"), _edit_schema),
        (Item("Open a schema from a file"), _open_schema),
    ]
    if schema:
        options.append((Item("Remove the schema"), partial(_set_schema, schema=None)))
    options.append((Item("Attach an image to the next prompt"), attach_image))
    if images := " ".join(map(format_image, workbench.images)):
        options.append((Item("Remove the images", images), lambda _: workbench.images.clear()))
    if pane and (own := pane.setup.names & _OWN):
        shared = Item("Use the shared tools and schema again")
        options.append((shared, lambda _: pane.use(pane.setup.without(own))))
    title = "Tools, schema and images"
    title += f" · pane {workbench.panes.index(pane) + 1}" if pane else ""
    screen.ask(ToolMenu(title, options), lambda command: command(screen))


def attach_image(screen: MainScreen) -> None:
    async def attach(place: str) -> None:
        screen.state.workbench.images.append(await asyncio.to_thread(open_image, place))
        screen.action_to_prompt()

    screen.ask(ImageChooser(), attach)


def give_results(screen: MainScreen) -> None:
    """Ask for the result of each different call, the current pane's first."""
    workbench, current = screen.state.workbench, screen.grid.current.pane
    waiting = tool_results.waiting_calls(workbench)
    calls = sorted(waiting, key=lambda key: current not in waiting[key])
    results, typed = dict[CallKey, str](), screen.state.typed_results

    def ask_next() -> None:
        if (key := next((key for key in calls if key not in results), None)) is None:
            typed.clear()
            return
        panes = [pane for pane in waiting[key] if pane in workbench.panes]
        numbers = ", ".join(str(workbench.panes.index(pane) + 1) for pane in panes)
        title = f"Result for pane{'s' * (len(panes) > 1)} {numbers}"
        title += f" · call {len(results) + 1} of {len(calls)}" if len(calls) > 1 else ""
        about = excerpt(f"→ {key.name}({key.arguments})", 280)
        text = typed.get(key) or tool_results.earlier_result(workbench, key)
        screen.ask(EditDialog(screen.state, title, text, str, "send", about), partial(note, key))

    def note(key: CallKey, result: str) -> None:
        results[key] = typed[key] = result
        tool_results.give_results(workbench, results, waiting[key])
        ask_next()

    ask_next()


def _scope(screen: MainScreen) -> Pane | None:
    """Return the sidebar's pane, or else the current one if it has its own tools or schema."""
    current = screen.grid.current.pane
    return screen.sidebar.scope.pane or (current if current.setup.names & _OWN else None)


def _settings(screen: MainScreen) -> Settings:
    return screen.state.workbench.settings_for(_scope(screen))


def _change(screen: MainScreen, layer: Settings) -> None:
    screen.state.workbench.change(_scope(screen), layer)


def _edit_tools(screen: MainScreen) -> None:
    def read(text: str) -> tuple[tuple[Tool, ...], Sequence[str]]:
        return read_tools(parse_json(text, "the tools")) if text.strip() else ((), [])

    text = _json(_settings(screen).tools)
    dialog = EditDialog(screen.state, "Tools", text, read, "save", "" if text else _TOOL_SHAPE)
    screen.ask(dialog, partial(_set_tools, screen))


def _open_tools(screen: MainScreen) -> None:
    async def read(path: str) -> None:
        _set_tools(screen, await asyncio.to_thread(open_tools, Path(path)))

    screen.ask(FileChooser("Open tools"), read)


def _set_tools(screen: MainScreen, read: tuple[tuple[Tool, ...], Sequence[str]]) -> None:
    (tools, notices), choice = read, _settings(screen).tool_choice or ""
    forced = named_tool(choice)
    if choice and (not tools or (forced and all(tool.name != forced for tool in tools))):
        if tools:
            notices = [*notices, f'The tool choice is unset, since "{forced}" has gone.']
        _change(screen, Settings(tool_choice=""))
    _change(screen, Settings(tools=tools))
    for notice in notices:
        screen.notify(notice, severity="warning")


def _pick_choice(screen: MainScreen) -> None:
    settings = _settings(screen)
    choices = ["", *TOOL_CHOICES, *(tool.name for tool in settings.tools or ())]
    options = [
        (Item(each or "unset", "must be called" * bool(named_tool(each))), each) for each in choices
    ]
    first = choices.index(settings.tool_choice or "") if settings.tool_choice in choices else 0
    screen.ask(
        Menu("Tool choice", options, first),
        lambda choice: _change(screen, Settings(tool_choice=choice)),
    )


def _edit_schema(screen: MainScreen) -> None:
    old = _settings(screen).sent_schema

    def read(text: str) -> list[OutputSchema]:
        if not text.strip():
            return []
        new = read_schema(parse_json(text, "the schema"))
        bare = new == OutputSchema(new.schema)  # then its name and its strictness stay
        return [msgspec.structs.replace(old, schema=new.schema) if old and bare else new]

    text = _json((old.schema or {"type": "json_object"}) if old else None)
    dialog = EditDialog(screen.state, "Schema", text, read, "save", "" if text else _SCHEMA_SHAPE)
    screen.ask(dialog, lambda read: _set_schema(screen, next(iter(read), None)))


def _open_schema(screen: MainScreen) -> None:
    async def read(path: str) -> None:
        _set_schema(screen, await asyncio.to_thread(open_schema, Path(path)))

    screen.ask(FileChooser("Open a schema"), read)


def _set_schema(screen: MainScreen, schema: OutputSchema | None) -> None:
    _change(screen, Settings(schema=schema or NO_SCHEMA))


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() if value else ""
