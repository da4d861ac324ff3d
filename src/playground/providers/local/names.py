"""The names of local models: which are on disk, and options such as NAME,dtype=float16.

Nothing here loads a model, so the app can import it before its first frame.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playground.core.errors import ErrorKind, ModelError, suggest

DEMO_ORDERS = {"bigram": 2, "trigram": 3}
STARTER_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
_TEXT_ARCHITECTURES = re.compile(
    r"ForCausalLM|LMHeadModel|(?<!Whisper)ForConditionalGeneration|CAUSAL_LM|SEQ_2_SEQ_LM"
)
_NO_MODEL = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}\.gguf$")  # projectors, and later shards
DTYPES = ("auto", "float32", "bfloat16", "float16")
_OPTIONS = ("dtype", "device", "context")
_CONTEXTS = range(2, 2**31)
_OPTION = re.compile(r"\s*([\w-]+)\s*=([^/\\]*)")
_NUMBERED_DEVICE = re.compile(r"(cuda|xpu):[0-9]{1,3}")


def demo_models() -> list[str]:
    return list(DEMO_ORDERS)


def hub_models() -> list[str]:
    """Return the starter models, then each text model and adapter in the Hugging Face cache."""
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
        return bool(
            _TEXT_ARCHITECTURES.search(config.read_text(encoding="utf-8", errors="replace"))
        )
    except OSError:
        return False


def _hub_cache() -> Path:
    # huggingface_hub's own rule. Importing it here would hold up the interface.
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", cache / "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser()


class Placement(NamedTuple):
    """A model's own name, and the options that followed it."""

    name: str
    options: Mapping[str, str]

    def titled(self, title: str) -> str:
        shown = (f"context {v}" if name == "context" else v for name, v in self.options.items())
        return " · ".join([title, *shown])

    @property
    def context(self) -> int | None:
        return int(self.options["context"]) if "context" in self.options else None


def split_placement(name: str) -> tuple[str, dict[str, str]]:
    """Take the options off the end of a name. Any other comma stays in it.

    Values are not checked. Of an option that is given twice, the later counts.
    """
    found: dict[str, str] = {}
    while True:
        rest, _, last = name.rpartition(",")
        match = _OPTION.fullmatch(last)
        if not rest.strip() or match is None or match[1].lower() not in _OPTIONS:
            return name, {option: found[option] for option in _OPTIONS if option in found}
        found.setdefault(match[1].lower(), match[2].strip().lower())
        name = rest.rstrip()


def with_placement(name: str, **options: str) -> str:
    """Return the name with these options in place of its own. An empty value removes one."""
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(f"A model's name takes no option {', '.join(sorted(unknown))}.")
    name, own = split_placement(name)
    merged = own | options
    return name + "".join(f",{each}={merged[each]}" for each in _OPTIONS if merged.get(each))


def read_placement(
    name: str, exists: Callable[[str], bool], choices: Mapping[str, Collection[str]]
) -> Placement:
    """Split a name, and check its options against `choices`. This may read the disk.

    A name that `exists` as it stands has no options, whatever it looks like.
    """
    if "," not in name or exists(name):
        return Placement(name, {})
    base, options = split_placement(name)
    if "," in base and not exists(base):
        _refuse_unknown_option(base.rpartition(",")[2].strip(), choices)
    context = options.get("context", str(_CONTEXTS[0]))
    if not (re.fullmatch("[0-9]{1,10}", context) and int(context) in _CONTEXTS):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f'context cannot be "{context}".',
            "Give a number of tokens, such as context=8192.",
        )
    for option, value in options.items():
        if option not in choices:
            continue  # the loader knows why it has no such option
        numbered = _NUMBERED_DEVICE.fullmatch(value)
        if (numbered[1] if numbered else value) not in choices[option]:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f'{option} cannot be "{value}" for this model.',
                f"Choose from: {', '.join(choices[option])}.",
            )
    return Placement(base, options)


def _refuse_unknown_option(item: str, choices: Mapping[str, Collection[str]]) -> None:
    """Raise an error if the end of a name that was not found is an attempt at an option."""
    for option, values in choices.items():
        if item.lower() in values:
            raise ModelError(
                ErrorKind.INVALID_REQUEST, f'Write "{option}={item}" after the comma, not "{item}".'
            )
    if (match := _OPTION.fullmatch(item)) and not item.endswith(".gguf"):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f'A model\'s name takes no option "{match[1]}", and nothing on disk has the whole '
            f"name.",
            f"{suggest(match[1], [*choices, 'context'])} Other settings go in the config.",
        )
