"""Finding the address of a built-in provider that the config gives none."""

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from playground.config.credentials import find_in_dotenv
from playground.config.validation import Location
from playground.providers.catalog import CatalogEntry

_CONNECT_S = 0.5


class Address(NamedTuple):
    url: str | None
    location: Location | None = None
    """The variable that gave it, for an error to name."""
    env_file: Path | None = None
    """The .env file that gave it, if nothing else did."""


def built_in_address(entry: CatalogEntry) -> Address:
    if written := os.environ.get(entry.base_url_env, "").strip(" \t\n\"'"):
        return Address(_as_url(written, entry), Location("environment", entry.base_url_env))
    # Only beside a key: OLLAMA_HOST in a project's .env is usually meant for its containers.
    if entry.base_url_env and entry.api_key_env and (found := find_in_dotenv(entry.base_url_env)):
        url = _as_url(found[0], entry)
        if urlsplit(entry.base_url or "")[:2] != tuple(url.replace("://", "/").split("/")[:2]):
            return Address(url, Location(str(found[1]), entry.base_url_env), found[1])
    return Address(entry.base_url)


def first_listening(*urls: str) -> str:
    """Return the first of these addresses that takes a connection, or else the first. It blocks."""
    for url in urls:
        parts = urlsplit(url)
        with (
            suppress(OSError),
            socket.create_connection((parts.hostname, parts.port or 80), _CONNECT_S),
        ):
            return url
    return urls[0]


def _as_url(written: str, entry: CatalogEntry) -> str:
    """Return the URL for an address that may be a bare host or port, as OLLAMA_HOST may."""
    scheme, has_scheme, rest = written.rpartition("://")
    place, slash, path = rest.partition("/")
    host, port = _split_port(place)
    if not has_scheme:
        scheme, port = "http", port or str(urlsplit(entry.base_url or "").port or "")
    # A server listens on "every address" under these names, but no client can connect to them.
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    return f"{scheme}://{host}{port and f':{port}'}{slash}{path}"


def _split_port(place: str) -> tuple[str, str]:
    with suppress(ValueError):
        return f"[{ipaddress.IPv6Address(place)}]", ""
    host, colon, port = place.rpartition(":")
    return (host, port) if colon and (port.isdigit() or not port) else (place, "")
