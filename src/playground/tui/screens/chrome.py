"""The rows around the panes: the top bar with the legend, and the hints under the prompt."""

from collections.abc import Callable

from rich.cells import cell_len
from rich.style import Style

from playground.analysis.confidence import Measure
from playground.core.params import describe_params
from playground.core.text import one_line
from playground.reports.quantities import format_count
from playground.reports.summary import format_tool
from playground.session.conversation import latest_turn
from playground.tui.actions import Where
from playground.tui.bar import Bar, Span, clip, spread, width_of
from playground.tui.state import AppState
from playground.tui.transcript.token_view import TokenView
from playground.tui.widgets.legend import legend


def product_name(state: AppState) -> Span:
    return Span(" playground ", state.styles.primary + Style(bold=True))


def tabs(state: AppState) -> list[Span]:
    """Return the tabs that lead to the set, the requests and the trace, if any is open."""
    others = {}
    if state.open_set:
        others["sets"] = f"set {state.open_set.tab_text}"
    if state.calls:
        others["requests"] = "requests ●" if state.calls.server else "requests"
    if state.trace:
        others["trace"] = f"trace {state.trace.tab_text}"
    spans = [
        Span(
            f" {state.keymap.label(name)} {words.rstrip()} ",
            state.styles.text,
            f"screen.perform('{name}')",
        )
        for name, words in others.items()
    ]
    return [Span(" panes ", state.styles.selected), *spans] if spans else []


class TopBar(Bar):
    """The top row: the mode, the colour legend and any settings that are out of sight."""

    def __init__(self, state: AppState, sidebar_shown: Callable[[], bool]) -> None:
        super().__init__(state)
        self._sidebar_shown = sidebar_shown

    def spans(self, width: int) -> list[Span]:
        styles, workbench = self.state.styles, self.state.workbench
        left = [
            product_name(self.state),
            *tabs(self.state),
            Span(f" {workbench.mode} ", styles.muted),
        ]
        if self.state.recorder and self.state.recorder.problem:
            left.append(Span(" not saving ", styles.error, "screen.perform('history')"))
        attached = format_tool(workbench.tools, workbench.tool_choice, workbench.schema)
        if count := len(workbench.images):
            attached.append(format_count(count, "image"))
        if attached:  # the sidebar has no place for these, so they outrank the legend
            left.append(
                Span(
                    f" {' · '.join(map(one_line, attached))} ",
                    styles.warning,
                    "screen.perform('tools')",
                )
            )
        measure = self.state.measure
        name = [Span(f"{measure} ", styles.muted, "screen.perform('measure')")]
        key = self.state.keymap.label("help")
        right = [
            Span(f"  {key}", styles.text, "screen.help"),
            Span(" help ", styles.muted, "screen.help"),
        ]
        named = width >= 100 or measure is not Measure.PROBABILITY
        for extra in (legend(self.state), name if named else []):
            if width_of([*left, *extra, *right]) > width:
                break
            right = [*extra, *right]
        if not self._sidebar_shown():  # settings that are out of sight still shape the replies
            settings = describe_params(workbench.params)
            settings += [name for name in ("system", "prefill") if getattr(workbench, name)]
            if workbench.limiter.sequential:
                settings.append("in turn")
            room = width - width_of([*left, *right]) - 2
            text = " · ".join(settings)
            if cell_len(text) > room:
                text = format_count(len(settings), "setting")
            left.append(Span(f" {clip(text, room)}", styles.text, "screen.parameters"))
        return spread(left, Span(" ", styles.text), right, width)


_FOLLOW_UP_HINTS = [
    ("run", "send"), ("next_area", "inspect"), ("run_again", "rerun"), ("edit", "edit"),
    ("afresh", "new chat"), ("palette", "commands"), ("parameters", "parameters"),
    ("history", "history"), ("export", "export"), ("score", "score"), ("presets", "presets"),
    ("add_pane", "add pane"), ("quit", "quit"),
]  # fmt: skip
_CHOOSE_A_TOKEN = ("token_left token_right", "choose a token")
_HINTS = {
    Where.PROMPT: [
        ("run", "run"), ("new_line", "new line"), ("next_area", "panes"),
        ("parameters", "parameters"), ("palette", "commands"), ("add_pane", "add pane"),
        ("history", "history"), ("presets", "presets"), ("editor", "editor"),
        ("insert_file", "file"), ("score", "score"), ("quit", "quit"),
    ],
    Where.PANE: [
        _CHOOSE_A_TOKEN, ("run_pane", "rerun"), ("copy", "copy"),
        ("why", "why"), ("details", "details"), ("palette", "commands"), ("to_prompt", "prompt"),
        ("markdown", "Markdown"), ("next_doubt", "next unsure token"), ("tune", "parameters"),
        ("maximise", "maximise"), ("change_model", "model"), ("duplicate", "duplicate"),
        ("close", "close"), ("conversation", "edit messages"), ("tree", "branches"),
    ],
    Where.SLIDER: [
        ("decrease increase", "adjust"), ("", "or type"), ("control_up control_down", "choose"),
        ("unset", "unset"), ("apply", "rerun"), ("leave_parameters", "leave"),
        ("parameters", "hide"),
    ],
    Where.SIDEBAR: [
        ("control_up control_down", "choose"), ("apply", "rerun"),
        ("leave_parameters", "leave"), ("parameters", "hide"),
    ],
}  # fmt: skip


class Hints(Bar):
    """The prompt's lower border, which names the keys that matter where the focus is."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self.where = Where.PROMPT
        self.cancellable = False
        self.maximised = False
        self.body: TokenView | None = None
        """The transcript of the current pane."""
        self._on_token = False

    def follow_cursor(self, body: TokenView) -> None:
        if body is self.body and bool(body.cursor) != self._on_token:
            self.sync()

    def spans(self, width: int) -> list[Span]:
        styles, hints = self.state.styles, list(_HINTS[self.where])
        if self.where is Where.PROMPT and latest_turn(self.state.workbench):
            hints = list(_FOLLOW_UP_HINTS)
        frame = styles.primary if self.where is Where.PROMPT else styles.border
        if self.maximised and self.where is Where.PANE:
            hints.remove(("maximise", "maximise"))
            hints.insert(0, ("maximise", "show all panes"))
        self._on_token = bool(self.body and self.body.cursor)
        if self._on_token and self.where is Where.PANE:
            hints[hints.index(_CHOOSE_A_TOKEN)] = ("token_left token_right", "move")
            hints.insert(0, ("token_menu", "token menu"))
        elif self.body and self.body.can_continue and self.where is Where.PANE:
            hints.insert(0, ("continue", "continue"))
        trace = self.state.trace
        if self.where is Where.PANE and trace and trace.stop_in(self.state.workbench):
            hints[:0] = [("release", "release"), ("edit_reply", "edit"), ("trace", "trace")]
        if self.cancellable and self.where is Where.PANE:
            hints.insert(0, ("cancel", "cancel"))
        elif self.cancellable and self.where is Where.PROMPT:
            hints.insert(0, ("cancel_all", "cancel all"))

        shown = [Span("╰", frame), *hint_spans(self.state, hints, width - 2)]
        return spread(shown, Span("─", frame), [Span("╯", frame)], width)


def hint_spans(state: AppState, hints: list[tuple[str, str]], width: int) -> list[Span]:
    """Return as many hints as fit. Each is the ids of some actions, and words for what they do."""
    styles, shown = state.styles, list[Span]()
    for names, words in hints:
        actions = names.split()
        click = f"screen.perform('{names}')" if len(actions) == 1 else ""
        keys = "".join(map(state.keymap.label, actions))
        hint = [
            Span("·" if shown and keys else "", styles.border),
            Span(keys and f" {keys} ", styles.text, click),
            Span(f"{words} ", styles.muted, click),
        ]
        if width_of([*shown, *hint]) > width:
            break
        shown += hint
    return shown
