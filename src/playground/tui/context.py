"""What every widget is given."""

from dataclasses import dataclass

from playground.engine.workbench import Workbench
from playground.tui.keys import Keymap
from playground.tui.look import Look


@dataclass
class Context:
    workbench: Workbench
    keymap: Keymap
    look: Look
    coloured: bool = True
