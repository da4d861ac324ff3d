"""The rows around the panes: the top bar with the legend, and the hints under the prompt."""

from collections.abc import Callable

from rich.cells import cell_len
from rich.style import Style

from playground.analysis.confidence import Measure
from playground.core.params import describe_params
from playground.engine.conversation import last_prompt
from playground.tui.bar import Bar, Piece, clip, spread, width_of
from playground.tui.context import Context
from playground.tui.keys import Where


def legend(context: Context) -> list[Piece]:
    look = context.look
    if not context.coloured:
        return [Piece("colours off", look.muted, "screen.colours")]
    labels = [f" {label} " for label in context.measure.labels]
    return [Piece(*swatch, "screen.colours") for swatch in zip(labels, look.ramp, strict=True)]


class TopBar(Bar):
    def __init__(self, context: Context, sidebar_shown: Callable[[], bool]) -> None:
        super().__init__(context)
        self._sidebar_shown = sidebar_shown

    def pieces(self, width: int) -> list[Piece]:
        look, workbench = self.shared.look, self.shared.workbench
        left = [
            Piece(" playground ", look.primary + Style(bold=True)),
            Piece(f" {workbench.mode} ", look.muted),
        ]
        if self.shared.recorder and self.shared.recorder.problem:
            left.append(Piece(" not saving ", look.error, "screen.perform('history')"))
        measure = self.shared.measure
        name = [Piece(f"{measure} ", look.muted, "screen.perform('measure')")]
        key = self.shared.keymap.label("help")
        right = [
            Piece(f"  {key}", look.text, "screen.help"),
            Piece(" help ", look.muted, "screen.help"),
        ]
        named = width >= 100 or measure is not Measure.PROBABILITY
        for extra in (legend(self.shared), name * named):
            if width_of([*left, *extra, *right]) > width:
                break
            right = [*extra, *right]
        if not self._sidebar_shown():  # settings that are out of sight still shape the replies
            settings = describe_params(workbench.params)
            settings += [name for name in ("system", "prefill") if getattr(workbench, name)]
            settings += ["in turn"] * workbench.turnstile.sequential
            room = width - width_of([*left, *right]) - 2
            text = " · ".join(settings)
            if cell_len(text) > room:
                text = f"{len(settings)} setting{'s' * (len(settings) > 1)}"
            left.append(Piece(f" {clip(text, room)}", look.text, "screen.parameters"))
        return spread(left, Piece(" ", look.text), right, width)


_FOLLOWING_UP = [
    ("run", "send"), ("run_again", "again"), ("edit", "edit"), ("afresh", "afresh"),
    ("next_area", "panes"), ("palette", "commands"), ("parameters", "parameters"),
    ("history", "history"), ("export", "export"), ("score", "score"), ("presets", "presets"),
    ("add_pane", "add pane"), ("quit", "quit"),
]  # fmt: skip
_HINTS = {
    Where.PROMPT: [
        ("run", "run"), ("new_line", "new line"), ("next_area", "panes"),
        ("parameters", "parameters"), ("palette", "commands"), ("add_pane", "add pane"),
        ("history", "history"), ("presets", "presets"), ("editor", "editor"),
        ("insert_file", "file"), ("score", "score"), ("quit", "quit"),
    ],
    Where.PANE: [
        ("token_left token_right", "inspect"), ("run_pane", "run"), ("copy", "copy"),
        ("markdown", "Markdown"), ("details", "details"), ("palette", "commands"),
        ("next_doubt", "doubt"), ("cross_score", "cross-score"), ("disagreement", "differ"),
        ("tree", "tree"), ("matrix", "matrix"), ("sweep", "sweep"), ("adopt", "adopt"),
        ("tune", "parameters"), ("maximise", "maximise"),
        ("to_prompt", "prompt"), ("change_model", "model"),
        ("duplicate", "duplicate"), ("close", "close"),
    ],
    Where.SLIDER: [
        ("decrease increase", "adjust"), ("", "or type"), ("control_up control_down", "choose"),
        ("unset", "unset"), ("apply", "run again"), ("leave_parameters", "leave"),
        ("parameters", "hide"),
    ],
    Where.SIDEBAR: [
        ("control_up control_down", "choose"), ("apply", "run again"),
        ("leave_parameters", "leave"), ("parameters", "hide"),
    ],
}  # fmt: skip


class Hints(Bar):
    """The prompt's lower border, which names the keys that matter where the focus is."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.where = Where.PROMPT
        self.cancellable = False
        self.maximised = False
        self.continuable = False

    def pieces(self, width: int) -> list[Piece]:
        look, hints = self.shared.look, list(_HINTS[self.where])
        if self.where is Where.PROMPT and last_prompt(self.shared.workbench):
            hints = list(_FOLLOWING_UP)
        frame = look.primary if self.where is Where.PROMPT else look.border
        if self.maximised and self.where is Where.PANE:
            hints.remove(("maximise", "maximise"))
            hints.insert(0, ("maximise", "show all panes"))
        if self.continuable and self.where is Where.PANE:
            hints.insert(0, ("continue", "continue"))
        if self.cancellable and self.where is Where.PANE:
            hints.insert(0, ("cancel", "cancel"))
        elif self.cancellable and self.where is Where.PROMPT:
            hints.insert(0, ("cancel_all", "cancel all"))

        shown = [Piece("╰", frame)]
        for names, words in hints:
            actions = names.split()
            click = f"screen.perform('{names}')" if len(actions) == 1 else ""
            keys = "".join(map(self.shared.keymap.label, actions))
            hint = [
                Piece("·" if len(shown) > 1 and keys else "", look.border),
                Piece(keys and f" {keys} ", look.text, click),
                Piece(f"{words} ", look.muted, click),
            ]
            if width_of([*shown, *hint]) >= width:
                break
            shown += hint
        return spread(shown, Piece("─", frame), [Piece("╯", frame)], width)
