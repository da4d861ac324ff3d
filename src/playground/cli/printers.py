"""What `run` writes to standard output, in each format."""

import json
import os
import sys
from collections import Counter
from typing import Any

from playground.analysis.confidence import ramp_step
from playground.cli.main import print_error
from playground.config.loading import Config
from playground.config.themes import Theme
from playground.core.events import Status
from playground.core.pane_names import full_name
from playground.core.reply import Reply
from playground.core.text import one_line, printable
from playground.reports import results
from playground.reports.summary import figures, format_forced, format_score, format_status
from playground.session.pane import Pane
from playground.session.workbench import Workbench

FORMATS = ("text", "json", "jsonl")


class Printer:
    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench

    @property
    def mid_line(self) -> bool:
        """Whether a message on standard error would now land inside a reply."""
        return False

    def update(self, pane: Pane) -> None:
        """Print what is new in `pane`."""

    def finish(self, history_id: int | None) -> None:
        """Print whatever is left, now that every pane has ended and the run is saved."""


def pane_name(workbench: Workbench, pane: Pane) -> str:
    return one_line(full_name(pane.setup, workbench.setups))


def make_printer(name: str, workbench: Workbench, config: Config) -> Printer:
    if name == "text":
        return TextPrinter(workbench, _theme(config) if sys.stdout.isatty() else None)
    return JsonPrinter(workbench) if name == "json" else JsonLinesPrinter(workbench)


class JsonPrinter(Printer):
    def finish(self, history_id: int | None) -> None:
        turns = [turn for pane in self._workbench.panes if (turn := pane.tree.current)]
        listed = [results.result_json(turn.reply, turn.samples) for turn in turns]
        write_json({"version": results.VERSION, "id": history_id, "results": listed})


class JsonLinesPrinter(Printer):
    def __init__(self, workbench: Workbench) -> None:
        super().__init__(workbench)
        self._statuses: dict[Pane, Status] = {}
        self._written: Counter[Pane] = Counter()
        self._revisions: Counter[Pane] = Counter()

    def update(self, pane: Pane) -> None:
        if (reply := pane.reply) is None:
            return
        index = self._workbench.panes.index(pane)
        changed = self._statuses.get(pane) != reply.status
        self._statuses[pane] = reply.status
        if changed and reply.running:
            write_json({"index": index, "event": "status", "status": reply.status})
        if reply.revision != self._revisions[pane]:
            write_json({"index": index, "event": "reclassify", "tokens": self._written[pane]})
            self._revisions[pane], self._written[pane] = reply.revision, 0
        for at in range(self._written[pane], len(reply.tokens)):
            write_json({"index": index, "event": "token", **results.token_json(reply.tokens[at])})
        self._written[pane] = len(reply.tokens)
        if changed and not reply.running:
            write_json({"index": index, "event": "done", **results.result_json(reply)})

    def finish(self, history_id: int | None) -> None:
        for index, pane in enumerate(self._workbench.panes):
            if pane.tree.current and (samples := pane.tree.current.samples):
                from playground.reports.answer_counts import samples_json

                write_json({"index": index, "event": "answers", **samples_json(samples)})


class TextPrinter(Printer):
    """Streams one reply at a time, in order. The others run meanwhile, and catch up in turn."""

    def __init__(self, workbench: Workbench, theme: Theme | None) -> None:
        super().__init__(workbench)
        self._terminal = sys.stdout.isatty()
        self._escapes = _ramp_escapes(theme) if self._terminal else []
        self._turn = 0
        self._written = 0
        self._revision = 0
        self._headed = False

    @property
    def mid_line(self) -> bool:
        return self._terminal and self._written > 0

    def update(self, pane: Pane) -> None:
        panes = self._workbench.panes
        while self._turn < len(panes) and (reply := panes[self._turn].reply):
            if reply.revision != self._revision and self._written:
                print("\n")  # what was printed is reasoning, and the answer starts here
                self._written = 0
            self._revision = reply.revision
            if not self._headed and (reply.tokens or not reply.running) and len(panes) > 1:
                self._headed = True
                heading = f"── {pane_name(self._workbench, panes[self._turn])} ──"
                print(f"\n{heading}" if self._turn else heading)
            for at in range(self._written, len(reply.tokens)):
                sys.stdout.write(self._paint(reply.tokens.texts[at], reply.tokens.logprob(at)))
            self._written = len(reply.tokens)
            if reply.running:
                break
            self._end(reply)
            self._turn, self._written, self._headed = self._turn + 1, 0, False
        sys.stdout.flush()

    def finish(self, history_id: int | None) -> None:
        for pane in self._workbench.panes:
            if pane.tree.current and (samples := pane.tree.current.samples):
                from playground.cli.views import print_view
                from playground.reports.answer_counts import findings, samples_tables
                from playground.reports.tables import tables_view

                name = pane_name(self._workbench, pane)
                print()
                print_view(tables_view(samples_tables(samples, name)))
                for finding in findings(samples):
                    print_error(f"{name}: {finding}")

    def _end(self, reply: Reply) -> None:
        if reply.tokens:
            print(flush=True)
            if reply.is_score and reply.perplexity:
                print(f"[perplexity {reply.perplexity:.3f} · {format_score(reply)}]")
            elif self._terminal:
                summary = f"{format_status(reply)} · {figures(reply, self._workbench.clock())}"
                summary += format_forced(reply) and f" · {format_forced(reply)}"
                print(f"[{summary}]", file=sys.stderr)

    def _paint(self, text: str, logprob: float | None) -> str:
        if not self._terminal:
            return text
        step = 0 if logprob is None else ramp_step(logprob)
        if not step or not self._escapes:
            return printable(text)
        # Tint each line separately, or the tint would run to the edge of the screen.
        lines = printable(text).split("\n")
        return "\n".join(line and f"\x1b[{self._escapes[step - 1]}m{line}\x1b[0m" for line in lines)


def _theme(config: Config) -> Theme | None:
    from playground.tui.themes import Themes

    themes = Themes()
    return themes.colours(themes.chosen(config).name)


def _ramp_escapes(theme: Theme | None) -> list[str]:
    """Return each tint's escape. It sets the text's colour too: the terminal's is unknown."""
    from rich.color import Color, ColorSystem

    if os.environ.get("TERM") == "dumb":
        return []
    if theme is None or os.environ.get("NO_COLOR"):
        return ["0", "4", "4", "1;4", "1;4"]
    truecolor = os.environ.get("COLORTERM", "").lower() in ("truecolor", "24bit")
    system = ColorSystem.TRUECOLOR if truecolor else ColorSystem.EIGHT_BIT
    theme = theme if truecolor else theme.for_256_colours()
    ink = Color.parse(theme.colours["foreground"]).downgrade(system).get_ansi_codes()
    return [
        ";".join(ink + Color.parse(tint).downgrade(system).get_ansi_codes(foreground=False))
        for tint in theme.ramp
    ]


def write_json(value: dict[str, Any]) -> None:
    # On a terminal, escaping everything keeps C1 controls and overrides from acting.
    print(json.dumps(value, allow_nan=False, ensure_ascii=sys.stdout.isatty()), flush=True)
