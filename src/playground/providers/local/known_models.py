"""Local models that can be named without loading anything."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

DEMO_ORDERS = {"bigram": 2, "trigram": 3}
STARTER_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
_WRITERS = re.compile(
    r"ForCausalLM|LMHeadModel|(?<!Whisper)ForConditionalGeneration|CAUSAL_LM|SEQ_2_SEQ_LM"
)
_NO_MODEL = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}\.gguf$")  # projectors, and later shards


def demo_models() -> list[str]:
    return list(DEMO_ORDERS)


def hub_models() -> list[str]:
    """Return the starters, then each model and adapter in the Hugging Face cache that writes."""
    repos = [_repo_of(folder) for folder in _hub_cache().glob("models--*")]
    cached = {
        name
        for repo in repos
        for name, snapshot in cached_snapshots(repo).items()
        if _writes_text(snapshot / "config.json") or _writes_text(snapshot / "adapter_config.json")
    }
    return [*STARTER_MODELS, *sorted(cached.difference(STARTER_MODELS))]


def cached_snapshots(repo: str) -> dict[str, Path]:
    """Return a repository's folders in the Hugging Face cache, by the names that load them."""
    folder = _hub_cache() / f"models--{repo.replace('/', '--')}"
    snapshots = {snapshot.name: snapshot for snapshot in sorted(folder.glob("snapshots/*"))}
    named = {}
    for ref in sorted(folder.glob("refs/**/*")):
        revision = ref.relative_to(folder / "refs").as_posix()
        with suppress(OSError, ValueError, KeyError):
            snapshot = snapshots[ref.read_text(encoding="ascii").strip()]
            named[repo if revision == "main" else f"{repo}@{revision}"] = snapshot
    unnamed = {
        f"{repo}@{commit}": at for commit, at in snapshots.items() if at not in named.values()
    }
    return named | unnamed


def earlier_snapshots(repo: str) -> list[Path]:
    """Return a repository's folders in the cache that no branch or tag names."""
    return [at for name, at in cached_snapshots(repo).items() if name == f"{repo}@{at.name}"]


def gguf_models(aliases: Iterable[str], folders: Iterable[Path]) -> list[str]:
    """Return the config's aliases, then the files in its folders, here, and in the Hub's cache."""
    paths = [str(path) for folder in folders for path in sorted(folder.rglob("*.gguf"))]
    paths += [
        f"./{path.name}" for path in sorted(Path.cwd().glob("*.gguf")) if str(path) not in paths
    ]
    for repo in map(_repo_of, sorted(_hub_cache().glob("models--*"))):
        for at in filter(None, [cached_snapshots(repo).get(repo), *earlier_snapshots(repo)]):
            paths += [f"{repo}/{path.relative_to(at).as_posix()}" for path in at.rglob("*.gguf")]
    return list(dict.fromkeys([*aliases, *(path for path in paths if not _NO_MODEL.search(path))]))


def _repo_of(folder: Path) -> str:
    return folder.name.removeprefix("models--").replace("--", "/")


def _writes_text(config: Path) -> bool:
    try:
        return bool(_WRITERS.search(config.read_text(encoding="utf-8", errors="replace")))
    except OSError:
        return False


def _hub_cache() -> Path:
    # huggingface_hub's own rule. Importing it here would hold up the interface.
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser()
