"""Commands that set a pane's label, device and precision, or unload its model."""

from collections.abc import Mapping

from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.core.text import format_bytes, well_formed
from playground.providers.local.names import DTYPES, split_placement
from playground.tui.dialogs.chooser import Chooser, Item, Menu, filter_items
from playground.tui.screens.main import MainScreen

_DEVICES = {"transformers": ("auto", "cpu", "cuda", "cuda:1", "mps"), "llama": ("cpu", "gpu")}


class LabelDialog(Chooser[str]):
    def __init__(self, label: str) -> None:
        super().__init__("Label this pane", "A short name, such as terse")
        self.search_for(label)

    def items(self, query: str) -> Mapping[str, Item]:
        return {"label": Item(f"Label it {query}" if query else "Leave it without a label")}

    def accept(self, chosen: str | None, query: str) -> None:
        self.dismiss(well_formed(query.strip()))


class PlacementDialog(Chooser[str]):
    """Chooses one option of a local model, as NAME=VALUE."""

    def __init__(self, title: str, kind: str, current: Mapping[str, str]) -> None:
        super().__init__(f"Device and precision of {title}", "Choose, or type device=cuda:2")
        values = {"dtype": DTYPES if kind == "transformers" else (), "device": _DEVICES[kind]}
        self._items = {
            f"{name}={value}": Item(f"{name}={value}", "in use" * (current.get(name) == value))
            for name, own in values.items()
            for value in own
        } | {f"{name}=": Item(f"{name} as in the config") for name in current}

    def items(self, query: str) -> Mapping[str, Item]:
        typed = query.startswith("device=") and query not in self._items
        return ({query: Item(query)} if typed else {}) | filter_items(self._items, query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(well_formed(chosen))


class LoadedModels(Menu[ModelRef]):
    HINTS = "↑↓ choose · enter unload · esc close"


def loaded(screen: MainScreen) -> None:
    registry = screen.state.workbench.registry
    if not (sizes := registry.memory()):
        raise UsageError("No model is loaded on this machine.")

    def unload(model: ModelRef) -> None:
        registry.release(model)
        screen.notify(f"{model} is unloaded once it is idle, and loads again when it is needed.")

    title = f"Loaded models: {format_bytes(sum(sizes.values()))} of main memory"
    options = [(Item(str(model), format_bytes(size)), model) for model, size in sizes.items()]
    screen.ask(LoadedModels(title, options), unload)


def label(screen: MainScreen) -> None:
    pane = screen.grid.current.pane
    screen.ask(LabelDialog(pane.label), lambda text: screen.state.workbench.label(pane, text))


def placement(screen: MainScreen) -> None:
    workbench, pane = screen.state.workbench, screen.grid.current.pane
    kind = workbench.registry.placeable_kind(pane.model)

    async def place(option: str) -> None:
        name, _, value = option.partition("=")
        model = workbench.registry.placed(pane.model, **{name: value})
        if model != pane.model:
            await screen.grid.reconcile(workbench.replace(pane, model))

    screen.ask(PlacementDialog(pane.title, kind, split_placement(pane.model.name)[1]), place)
