"""Compiling a large grammar in a process of its own first.

llguidance cannot be interrupted, and a long chain of references overflows its stack. In a worker,
either would take the model and its other replies with it.
"""

import subprocess
import sys
from functools import lru_cache

_LONGEST_UNTRIED = 2000
_LONGEST_TRIAL_S = 10
_PROGRAM = "import sys, llguidance; llguidance.LLMatcher.validate_grammar(sys.stdin.read())"


@lru_cache(maxsize=256)
def why_unsafe(grammar: str) -> str:
    """Return a clause on why compiling a grammar would hang or crash, or else nothing."""
    if len(grammar) <= _LONGEST_UNTRIED:
        return ""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-X", "utf8", "-c", _PROGRAM],
            input=grammar.encode(),
            capture_output=True,
            timeout=_LONGEST_TRIAL_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"it takes over {_LONGEST_TRIAL_S} s to compile, as many patternProperties can"
    return "it is too large, or its references nest too deeply" if trial.returncode else ""
