"""The state that all widgets share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from playground.analysis.confidence import Measure
from playground.config.loading import Config
from playground.core.errors import UsageError
from playground.core.limits import DEFAULT_PORT
from playground.core.reply import Reply
from playground.session.recorder import Recorder
from playground.session.workbench import Workbench
from playground.tui.keymap import Keymap
from playground.tui.themes import Styles

if TYPE_CHECKING:
    from playground.importers.request import LoggedRequest
    from playground.session.tool_results import CallKey
    from playground.tui.call_list import CallList
    from playground.tui.open_set import OpenSet
    from playground.tui.open_trace import OpenTrace


@dataclass
class Startup:
    """The draft and the messages that the app starts with."""

    draft: str = ""
    earlier: str = ""
    """The last session's draft, when a file has replaced it in the prompt box."""
    stale: bool = False
    """Whether the draft is left over from a normal quit, so that typing should replace it."""
    news: str = ""
    warning: str = ""
    requests: "Sequence[LoggedRequest]" = ()
    """The logged requests that the command line named."""
    command: tuple[str, list[object]] | None = None
    """The command, with its arguments, that opens what the command line named."""
    port: int = DEFAULT_PORT
    has_starters: bool = False
    """Whether the panes have the default models, because none was named."""
    takes_signals: bool = True
    """Whether a signal ends the app. Otherwise it is for the program that is being traced."""
    apply_flags: Callable[[], None] = lambda: None
    """Applies the flags again, since they outrank the settings of such a request."""


@dataclass
class AppState:
    """The workbench, the configuration and the display settings."""

    workbench: Workbench
    config: Config
    keymap: Keymap
    styles: Styles
    recorder: Recorder | None = None
    startup: Startup = field(default_factory=Startup)
    open_set: "OpenSet | None" = None
    trace: "OpenTrace | None" = None
    calls: "CallList | None" = None
    embedding_model: str = ""
    coloured: bool = True
    measure: Measure = Measure.PROBABILITY
    strips: bool = False
    lens: bool = False
    typed_results: "dict[CallKey, str]" = field(default_factory=dict)
    """The tool results typed so far, which are kept until every waiting call has one."""
    first_differences: dict[Reply, int] = field(default_factory=dict)
    """The index of each reply's first differing token, while the disagreement report is open."""

    def check_enabled(self) -> None:
        if not self.workbench.enabled:
            key = self.keymap.label("enable")
            raise UsageError(f"Every pane is disabled. Press {key} in one to enable it.")

    def touch(self) -> None:
        """Schedule a save to history, since something may have changed."""
        if self.recorder:
            self.recorder.touch()
