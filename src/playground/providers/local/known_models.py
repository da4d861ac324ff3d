"""Local models that can be named without loading anything."""

import os
from pathlib import Path

DEMO_ORDERS = {"bigram": 2, "trigram": 3}
STARTER_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")


def demo_models() -> list[str]:
    return list(DEMO_ORDERS)


def hub_models() -> list[str]:
    """The starters, then each model in the Hugging Face cache."""
    cached = {
        config.parents[2].name.removeprefix("models--").replace("--", "/")
        for config in _hub_cache().glob("models--*/snapshots/*/config.json")
    }
    return [*STARTER_MODELS, *sorted(cached.difference(STARTER_MODELS))]


def _hub_cache() -> Path:
    # huggingface_hub's own rule. Importing it here would hold up the interface.
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser()
