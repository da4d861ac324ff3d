"""A server's address, taken from the config or the environment, and its credentials."""

import base64
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from playground.config.credentials import find_in_dotenv
from playground.config.providers import ServerConfig
from playground.config.validation import Location
from playground.core.notices import Code, Notice
from playground.core.secrets import Key, KeySlot
from playground.providers.catalog import CatalogEntry

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NEVER_SENT = re.compile(r"(?<=://):?(?:(?<=://:)[^/?#]*)?@|#.*", re.DOTALL)
"""A password with no user, and a fragment. Either may be a key, and neither reaches a server."""
_ROUTES = re.compile(r"/(chat/completions|completions|messages|generate_stream|generate)$")
_LEFT_OUT = Notice(
    Code.SECRET_WITHHELD,
    "The password or fragment in base_url is not sent. Put a key in api_key_env.",
)

_CONNECT_S = 0.5


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: str
    base_url: str
    key_variables: tuple[str, ...]
    basic: bool
    username: str
    headers: Mapping[str, str] = field(repr=False)
    ca_file: Path | None
    connect_timeout_s: float
    idle_timeout_s: float
    retries: int
    header_variables: Mapping[str, str]
    needs_key: bool = False
    key: Key | None = None
    notice: Notice | None = None
    """What every reply from this endpoint should say of how it is set up."""
    env_file: Path | None = None
    """The .env file that gave the address, if nothing else did."""

    @classmethod
    def from_config(
        cls,
        provider: str,
        config: ServerConfig,
        location: Location,
        ends_in_v1: bool,
        url_location: Location | None = None,
    ) -> "Endpoint":
        """Make a provider's endpoint. `ends_in_v1` says whether its routes hang from /v1.

        `url_location` is where the address was written, if that was not in the config.
        """
        return cls(
            provider,
            _read_url(config.base_url, url_location or location.at("base_url"), ends_in_v1),
            config.api_key_env or (),
            config.auth == "basic",
            config.username,
            _read_headers(config, location),
            location.at("ca_file").resolve(config.ca_file) if config.ca_file else None,
            config.connect_timeout,
            config.idle_timeout,
            config.retries,
            {name: "".join(variables[:1]) for name, variables in config.headers_env.items()},
            notice=_LEFT_OUT if _NEVER_SENT.search(config.base_url or "") else None,
        )

    @property
    def settings(self) -> dict[str, object]:
        variables = list(self.key_variables)
        return {
            "base_url": self.base_url,
            "api_key_env": variables[0] if len(variables) == 1 else variables,
            "connect_timeout": self.connect_timeout_s,
            "idle_timeout": self.idle_timeout_s,
            "retries": self.retries,
        }

    @property
    def root_url(self) -> str:
        """Where a server has the routes that are its own, and not OpenAI's."""
        return self.base_url.removesuffix("/v1")

    @property
    def slot(self) -> KeySlot:
        parts = urlsplit(self.base_url)
        origin = f"{parts.scheme}://{parts.netloc}"
        return KeySlot(self.provider, self.key_variables, origin, self.env_file)

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")
        return address.is_loopback or address.is_unspecified

    @property
    def authorization(self) -> str:
        if self.key is None:
            return ""
        if not self.basic:
            return f"Bearer {self.key.secret}"
        pair = f"{self.username}:{self.key.secret}" if self.username else self.key.secret
        return f"Basic {base64.b64encode(pair.encode()).decode()}"

    @property
    def secrets(self) -> list[str]:
        """What must be redacted. Headers count, since gateways take their keys in them."""
        values = [self.authorization, *(v for v in self.headers.values() if len(v) >= 8)]
        secret = self.key.secret if self.key else ""
        password = secret.partition(":")[2] if self.basic else ""
        return [secret, password, *(value.rpartition(" ")[2] for value in values)]

    @property
    def key_cure(self) -> str:
        if self.key:
            return f"Check the key from {self.key.source}."
        if self.env_file:
            return (
                f"Its address comes from {self.env_file}, so only a key from there is sent. Put "
                f"{self.key_variables[0]} in that file, or set the address in the config."
            )
        if self.key_variables:
            return f"Put your key in {self.key_variables[0]}, or enter it in the app."
        return "Set api_key_env for this provider, or enter a key in the app."


def _read_url(written: str | None, location: Location, ends_in_v1: bool) -> str:
    if written is None:
        raise location.error("is missing. Give the address of the server's API.")
    url = _ROUTES.sub("", _NEVER_SENT.sub("", written).rstrip("/"))
    url = re.sub(r"^https?://", lambda scheme: scheme[0].lower(), url, flags=re.IGNORECASE)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise location.error('must be a URL, such as "http://127.0.0.1:8080/v1".')
    if parts.username or parts.query:
        raise location.error("cannot hold a password or a query. Use api_key_env.")
    if ends_in_v1:
        return url if parts.path else f"{url}/v1"
    return url.removesuffix("/v1").removesuffix("/v2")


def _read_headers(config: ServerConfig, location: Location) -> dict[str, str]:
    from_variables = {
        name: "".join(os.environ.get(variable, "") for variable in variables).strip()
        for name, variables in config.headers_env.items()
    }
    headers = {}
    for key, table in (("headers", config.headers), ("headers_env", from_variables)):
        for name, value in table.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise location.at(key).at(name).error("is no header. Use plain ASCII, on one line.")
            if value:
                headers[name] = value
    return headers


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
