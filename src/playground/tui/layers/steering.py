"""The form that makes a control vector from pairs of texts, or takes one from a file."""

from pathlib import Path

from playground.core.errors import ModelError, UsageError
from playground.core.request import ModelRef
from playground.reports.quantities import format_count
from playground.runs.layers.vectors import check_pairs, check_vector_path, make_vector
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.dialogs.form import Field, Form
from playground.tui.state import AppState

_EXAMPLE = {
    "Towards": "I am so happy and delighted.\nWhat a wonderful, joyful day!\nI love this.",
    "Away from": "I am so sad and miserable.\nWhat a terrible, gloomy day!\nI hate this.",
}
_ABOUT = "One text on each line. Each is paired with the same line of the other list."


class SteeringForm(Form[str]):
    """Returns the path of the vector."""

    def __init__(self, state: AppState, model: ModelRef) -> None:
        super().__init__(state, "Steer", "Make the vector, and compare −2, 0 and +2")
        self._model = model
        names = (Path(f"vector-{number}.gguf") for number in range(1, 1000))
        usual = str(next((each for each in names if not each.exists()), "vector.gguf"))
        self._texts = _EXAMPLE | {"Save as": usual, "Layers": ""}

    def fields(self) -> list[Field]:
        def field(name: str, shown: str, about: str) -> Field:
            def edit() -> None:
                self.edit(name, self._texts[name], lambda t: self._texts.update({name: t}), about)

            return Field(name, shown, edit)

        def choose() -> None:
            self.app.push_screen(FileChooser("A control vector"), self._take)

        return [
            *(field(name, " · ".join(self._lines(name)), _ABOUT) for name in _EXAMPLE),
            field("Layers", self._texts["Layers"] or "the middle one", "Such as 15, or 12..18."),
            field("Save as", self._texts["Save as"], "A GGUF file, which llama.cpp reads too."),
            Field("Or use a file", "a control vector that is made already", choose),
        ]

    async def submit(self) -> str:
        towards, away = map(self._lines, _EXAMPLE)
        if len(towards) != len(away):
            raise UsageError(
                f"One list has {format_count(len(towards), 'line')}, and the other {len(away)}. "
                "Give each text its opposite."
            )
        pairs = check_pairs(zip(towards, away, strict=True))
        check_vector_path(path := Path(self._texts["Save as"].strip()), False)
        client = self.state.workbench.client
        try:
            await make_vector(client, self._model, pairs, path, self._texts["Layers"].strip())
        except ModelError as error:
            raise UsageError(error.message) from None
        return str(path)

    def _lines(self, name: str) -> list[str]:
        return [line for line in self._texts[name].splitlines() if line.strip()]

    def _take(self, path: str | None) -> None:
        if path:
            self.dismiss(path)
