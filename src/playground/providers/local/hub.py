"""Fetches files from the Hugging Face Hub, with progress and plain errors."""

import io
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
from huggingface_hub import constants, errors, get_session, hf_hub_download, hf_raise_for_status
from huggingface_hub import try_to_load_from_cache as cached_path
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import OnEvent, Progress, Status
from playground.providers.local.names import earlier_snapshots

_TIMEOUT_S = 30
_REPORT_EVERY_S = 0.05
# The default of 10 MB would leave the bar still for seconds on a slow line.
constants.DOWNLOAD_CHUNK_SIZE = 256 * 1024


def list_files(repo: str, revision: str = "main") -> dict[str, int]:
    """Return the size of each file of a repository."""
    # Not HfApi.list_repo_tree, which retries for 23 s before it admits to being offline.
    sizes: dict[str, int] = {}
    tree = f"{constants.ENDPOINT}/api/models/{repo}/tree/{quote(revision, safe='')}"
    url: str | None = f"{tree}?recursive=true"
    with _plain_errors(repo, revision):
        while url:
            response = get_session().get(url, headers=build_hf_headers(), timeout=_TIMEOUT_S)
            hf_raise_for_status(response)
            sizes |= {e["path"]: e["size"] for e in response.json() if e["type"] == "file"}
            url = response.links.get("next", {}).get("url")
    return sizes


def find_cached(repo: str, name: str, revision: str = "main") -> str | None:
    with _plain_errors(repo, revision):
        path = cached_path(repo, name, revision=revision)
    return path if isinstance(path, str) else None


def newest_snapshot_with(repo: str, names: Sequence[str]) -> Path | None:
    """Return the newest cached snapshot of a repository's main branch that has all these files.

    Fetching any one file moves main to a new snapshot, and leaves the other files in the old one.
    """
    if all(paths := [find_cached(repo, name) for name in names]):
        return Path(paths[0] or "").parents[names[0].count("/")]
    whole = [at for at in earlier_snapshots(repo) if all((at / name).is_file() for name in names)]
    return max(whole, key=lambda at: (at / names[0]).lstat().st_mtime, default=None)


def download(repo: str, sizes: Mapping[str, int], emit: OnEvent, revision: str = "main") -> None:
    """Fetch these files into the cache, in this order, as one bar of progress."""
    total, finished, reported_at = sum(sizes.values()), 0, 0.0

    class Meter(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"file": io.StringIO(), "disable": False})
            self.received = 0

        def update(self, count: int = 1) -> None:
            self.n += count
            self.report()

        # With these two, Xet storage reports to this bar instead of opening a second.
        def update_transfer(self, count: int) -> None:
            self.received += count
            self.report()

        def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
            pass

        def report(self) -> None:
            nonlocal reported_at
            if (now := time.monotonic()) - reported_at >= _REPORT_EVERY_S:
                reported_at = now
                done = finished + max(self.n, self.received)
                emit(Progress(Status.DOWNLOADING, min(done, total), total))

    for name, size in sizes.items():
        emit(Progress(Status.DOWNLOADING, finished, total))
        with _plain_errors(repo, revision):
            hf_hub_download(repo, name, revision=revision, tqdm_class=Meter)
        finished += size


@contextmanager
def _plain_errors(repo: str, revision: str) -> Iterator[None]:
    name = repo if revision == "main" else f"{repo}@{revision}"
    try:
        yield
    except errors.HFValidationError:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f'"{repo}" is neither a folder nor a name on the Hugging Face Hub, like owner/model.',
        ) from None
    except errors.GatedRepoError:
        raise ModelError(
            ErrorKind.PERMISSION,
            f"{repo} is gated.",
            f"Accept its terms at huggingface.co/{repo}, then set HF_TOKEN.",
        ) from None
    except errors.RevisionNotFoundError:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f'{repo} has no revision "{revision}".',
            "Name one of its branches, tags or commits.",
        ) from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f'The Hugging Face Hub offers no model "{name}" (HTTP {status}).',
                "Check the spelling, or set HF_TOKEN if it is private.",
            ) from None
        raise ModelError(
            ErrorKind.SERVER, f"The Hugging Face Hub answered HTTP {status}.", "Try again later."
        ) from None
    except errors.OfflineModeIsEnabled:
        raise ModelError(
            ErrorKind.CONNECTION,
            f"{name} is not in the Hugging Face cache, or lacks a file there.",
            "Unset HF_HUB_OFFLINE to download it.",
        ) from None
    except (httpx2.TransportError, errors.LocalEntryNotFoundError):
        raise ModelError(
            ErrorKind.CONNECTION,
            f"{name} has to be downloaded, and the Hugging Face Hub cannot be reached.",
            "Check the network and run again.",
        ) from None
