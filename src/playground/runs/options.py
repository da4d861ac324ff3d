"""The one reader of options, which the command line's flags and Python's keywords both go through.

Options are a plain mapping whose names are the flags'. One that is None is not given. The reader
opens files and presets, expands sweeps, and refuses whatever would otherwise be dropped.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec

from playground.config.files import read_prompt
from playground.config.loading import Config
from playground.core.comparison import Lineup, PaneSetup
from playground.core.conversation_edits import ConversationEdits
from playground.core.errors import UsageError, suggest
from playground.core.limits import MOST_PANES
from playground.core.notices import Notice
from playground.core.params import NO_BREAKERS, PARAMS, UNSET, Value
from playground.core.request import Mode
from playground.core.settings import NO_SCHEMA, Settings
from playground.core.text import well_formed

if TYPE_CHECKING:
    from playground.core.sweep import Sweep

PlainOptions: TypeAlias = Mapping[str, Any]
Record = TypeVar("Record", bound=msgspec.Struct)
_JSON = ("tools", "schema")


class OptionReader:
    """Reads the options that all models share, and those of each named model, once.

    A flag outranks the preset, which outranks the line-up or logged request that it is put over.
    """

    def __init__(
        self,
        config: Config,
        shared: PlainOptions,
        own: Sequence[PlainOptions] = (),
        for_set: bool = False,
    ) -> None:
        """`own` has the options of a line-up's last panes. Only a set has a prompt template."""
        self.notices: list[Notice] = []
        self._config, self._for_set = config, for_set
        shared = _given(shared)
        self._sequential = bool(shared.get("sequential"))
        # A preset replaces saved parameters, but a logged request keeps those that it leaves alone.
        self._clears_params = "preset" in shared and "request" not in shared
        self.shared = self._read(shared)
        sweeps = self._read_sweeps(shared)
        # A row's own tools and schema outrank an empty shared setting, so each variant unsets them.
        unset = self._read({n: UNSET for n in _JSON if for_set and shared.get(n) == UNSET})
        self._for_all = self._multiply(unset, sweeps, shared)
        self._for_each = [
            self._multiply(
                unset.merge(self._read(_with_shared(options, shared))),
                [*sweeps, *self._read_sweeps(options)],
                shared | options,
            )
            for options in map(_given, own)
        ]

    def over(self, settings: Settings) -> Settings:
        """Return `settings` under the shared options, for a single request."""
        return self._checked(self.shared, self._over(settings))

    def share(self, lineup: Lineup) -> Lineup:
        """Return a line-up with the shared options applied, and its panes as they are."""
        shared = self._over(lineup.shared)
        if self.shared.tool_choice:
            layers = (*lineup.panes, *self._for_all, *(v for own in self._for_each for v in own))
            tools = (*(shared.tools or ()), *(t for layer in layers for t in layer.tools or ()))
            choice = _with_choice_read(replace(shared, tools=tools)).tool_choice
            shared = replace(shared, tool_choice=choice)
        return replace(lineup.sharing(shared), sequential=lineup.sequential or self._sequential)

    def variants(self, lineup: Lineup) -> list[list[PaneSetup]]:
        """Return what each pane becomes, in a line-up that `share` gave. A sweep makes several."""
        unnamed = [self._for_all] * (len(lineup.panes) - len(self._for_each))
        groups = []
        for pane, layers in zip(lineup.panes, [*unnamed, *self._for_each], strict=False):
            # What a line-up or the last visit gave one pane would hide the flag from it.
            pane = pane.without(self.shared.names)
            runs = pane.enabled and not pane.closed
            groups.append([self.vary(lineup, pane, each) for each in layers] if runs else [pane])
        if (count := sum(map(len, groups))) > MOST_PANES:
            raise _too_many(count)
        return groups

    def lineup(self, base: Lineup) -> Lineup:
        """Return the line-up that the options make of `base`."""
        shared = self.share(base)
        return replace(shared, panes=[pane for group in self.variants(shared) for pane in group])

    def sweep(self, sweep: "Sweep") -> list[Settings]:
        """Return a layer for each value of a sweep."""
        name = sweep.name
        if name == "prompt" and not self._for_set:
            raise UsageError("Only a set has a prompt template. Sweep it in eval, or a set's form.")
        if name in PARAMS:
            return [Settings(params={name: value}) for value in sweep.values]
        cleared = UNSET if name in _JSON else ""
        return [self._read({name: cleared if value is None else value}) for value in sweep.values]

    def vary(self, lineup: Lineup, pane: PaneSetup, layer: Settings) -> PaneSetup:
        """Return a pane with one more layer, or refuse a setting that the pane could not send."""
        pane = pane.merge(layer)
        resolved = lineup.settings_for(pane)
        checked = self._checked(self.shared.merge(layer), resolved)
        return replace(pane, tool_choice=checked.tool_choice) if layer.tool_choice else pane

    def _over(self, settings: Settings) -> Settings:
        base = replace(settings, params={}) if self._clears_params else settings
        return base.merge(self.shared.without(["prompt"]))  # a shared template belongs to the task

    def _checked(self, given: Settings, resolved: Settings) -> Settings:
        if resolved.mode is Mode.COMPLETION and given.system:
            raise UsageError(
                "Completion mode sends raw text, and has no place for a system prompt. Put it at "
                'the start of the prompt, or use --mode chat (mode="chat" in Python).'
            )
        return _with_choice_read(resolved) if given.tool_choice else resolved

    def _read(self, options: PlainOptions) -> Settings:
        mode = options.get("mode") or None
        if mode not in (None, *Mode):
            raise UsageError(f'mode cannot be "{mode}". {suggest(str(mode), Mode)}')
        choice = options.get("tool_choice")
        prompt = options.get("prompt", "") if self._for_set else ""
        settings = Settings(
            params=self._read_params(options),
            mode=Mode(mode) if mode else None,
            system=_read_system(options),
            prefill=read_text("prefill", options["prefill"]) if "prefill" in options else None,
            tool_choice=choice if isinstance(choice, str | None) else json.dumps(choice),
            truncate=bool(options["truncate"]) if "truncate" in options else None,
            edits=ConversationEdits(prompt=read_text("prompt", prompt)),
        )
        return settings.merge(*(self._read_json(n, options[n]) for n in _JSON if n in options))

    def _read_params(self, options: PlainOptions) -> dict[str, Value | None]:
        params: dict[str, Value | None] = {}
        if "preset" in options:
            from playground.config.presets import presets_of

            params |= presets_of(self._config).load(read_text("preset", options["preset"]))
        for name, param in PARAMS.items():
            if name in options:
                given = options[name]
                is_unset = not param.repeatable and isinstance(given, str) and given == UNSET
                params[name] = None if is_unset else param.read(given)
        if params.get("dry_sequence_breakers") == ():  # unset, it would mean the usual ones
            params["dry_sequence_breakers"] = NO_BREAKERS
        return {name: None if value in ((), {}) else value for name, value in params.items()}

    def _read_json(self, name: str, given: Any) -> Settings:
        """Read the tools or the schema, from a file or from a value as JSON would give it."""
        from playground.wire.tools import open_schema, open_tools, read_schema, read_tools

        if given == UNSET:
            return Settings(tools=()) if name == "tools" else Settings(schema=NO_SCHEMA)
        is_path = isinstance(given, str | os.PathLike)
        if name == "schema":
            return Settings(schema=open_schema(Path(given)) if is_path else read_schema(given))
        tools, notices = open_tools(Path(given)) if is_path else read_tools(given)
        self.notices += [notice for notice in notices if notice not in self.notices]
        return Settings(tools=tools)

    def _read_sweeps(self, options: PlainOptions) -> list[tuple[str, list[Settings]]]:
        if not (given := options.get("sweep")):
            return []
        from playground.core.sweep import Sweep

        if isinstance(given, Mapping):
            given = [f"{name}={json.dumps(each, default=_as_json)}" for name, each in given.items()]
        texts = [given] if isinstance(given, str) else given
        sweeps = (Sweep.parse(well_formed(text)) for text in texts)
        return [(sweep.name, self.sweep(sweep)) for sweep in sweeps]

    def _multiply(
        self, own: Settings, sweeps: Iterable[tuple[str, list[Settings]]], given: Iterable[str]
    ) -> list[Settings]:
        """Return a layer for each combination of the sweeps' values."""
        layers, taken = [own], {name.removesuffix("_file") for name in given}
        for name, values in sweeps:
            if name in taken:
                raise UsageError(
                    f"{name} is set twice, and the sweep would replace the other value. Give all "
                    f"of its values in one sweep: {name}=A,B."
                )
            if (count := len(layers) * len(values)) > MOST_PANES:
                raise _too_many(count)
            taken.add(name)
            layers = [layer.merge(value) for layer in layers for value in values]
        return layers


def base_lineup(
    config: Config, name: str | None, panes: Sequence[PaneSetup], resumed: Lineup | None = None
) -> Lineup:
    """Return the saved line-up of that name, then `panes`. A resumed run supplies what is left."""
    if name is None:
        return replace(resumed or Lineup(), panes=panes or (resumed.panes if resumed else ()))
    from playground.config.presets import lineups_of

    saved = lineups_of(config).load(name)
    return replace(saved, panes=[*saved.panes, *panes])


def with_options(record: Record, options: PlainOptions) -> Record:
    """Return a record, such as a set's task, with each given option that is named like a field."""
    given = {n: options[n] for n in record.__struct_fields__ if options.get(n) is not None}
    try:
        return msgspec.convert(msgspec.structs.asdict(record) | given, type(record))
    except msgspec.ValidationError as error:
        raise UsageError(f"An option of eval is wrong: {str(error).replace('$.', '')}.") from None


def read_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}.")
    return well_formed(value)


def check_name(name: object, saves: bool) -> None:
    """Refuse a name for a run that will not be saved."""
    if name is None:
        return
    if not (isinstance(name, str) and name.strip() and name == well_formed(name)):
        raise UsageError("A run's name must be some text. Fill it in, or leave it out.")
    if not saves:
        raise UsageError(
            "A name is for an entry of history, and nothing is being saved. Leave the name out, "
            "or turn history on."
        )


def _given(options: PlainOptions) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _with_shared(own: PlainOptions, shared: PlainOptions) -> PlainOptions:
    """Return one model's options, with the shared ones that they add to or must not hide."""
    merged = {name: shared[name] for name in PARAMS if name in shared and "preset" in own}
    for name, value in own.items():
        adds_up = name in shared and name in PARAMS and PARAMS[name].repeatable
        merged[name] = PARAMS[name].join([shared[name], value]) if adds_up else value
    return merged


def _read_system(options: PlainOptions) -> str | None:
    if "system_file" not in options:
        return read_text("system", options["system"]) if "system" in options else None
    if "system" in options:
        raise UsageError("Give the system prompt as system= or system_file=, not both.")
    return read_prompt(Path(options["system_file"]))


def _with_choice_read(settings: Settings) -> Settings:
    """Return settings whose tool choice is checked against their tools, and spelt our way."""
    from playground.wire.tools import read_tool_choice

    choice = read_tool_choice(settings.tool_choice, settings.tools or ())
    return replace(settings, tool_choice=choice)


def _too_many(count: int) -> UsageError:
    return UsageError(f"That would make {count} variants, and there can be at most {MOST_PANES}.")


def _as_json(value: Any) -> object:
    """Return a path, a range, or NumPy's array or number, as JSON holds it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)
