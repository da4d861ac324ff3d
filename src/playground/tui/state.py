"""What every widget is given."""

from dataclasses import dataclass, field

from playground.analysis.confidence import Measure
from playground.config.settings import Config
from playground.core.reply import Reply
from playground.session.recorder import Recorder
from playground.session.workbench import Workbench
from playground.tui.keymap import Keymap
from playground.tui.styles import Styles


@dataclass
class Startup:
    """What the last visit left."""

    draft: str = ""
    earlier: str = ""
    """The draft that it really left, where a file has taken its place."""
    stale: bool = False
    """Whether the user quit with that draft unsent, and may have no more use for it."""
    news: str = ""
    warning: str = ""


@dataclass
class AppState:
    workbench: Workbench
    config: Config
    keymap: Keymap
    styles: Styles
    recorder: Recorder | None = None
    welcome: Startup = field(default_factory=Startup)
    coloured: bool = True
    measure: Measure = Measure.PROBABILITY
    strips: bool = False
    lens: bool = False
    disputed: dict[Reply, int] = field(default_factory=dict)
    """The token at which each reply first differs from the others, while that is on show."""

    def touch(self) -> None:
        """Something worth saving may have changed."""
        if self.recorder:
            self.recorder.touch()
