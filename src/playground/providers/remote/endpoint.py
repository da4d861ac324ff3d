"""Where a server is and how to sign in to it."""

import base64
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from playground.config.table import Table
from playground.core.secrets import Key, KeySlot

KEYS = (
    "base_url", "api_key_env", "auth", "username", "headers", "headers_env", "ca_file",
    "connect_timeout", "idle_timeout", "retries",
)  # fmt: skip

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ROUTES = re.compile(r"/(chat/completions|completions|messages|generate_stream|generate)$")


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

    @classmethod
    def from_table(cls, provider: str, table: Table, ends_in_v1: bool) -> "Endpoint":
        """`ends_in_v1` says whether this protocol's routes hang from /v1 or from the root."""
        ca_file = table.text("ca_file", "")
        return cls(
            provider,
            _read_url(table, ends_in_v1),
            read_variables(table, "api_key_env"),
            table.choice("auth", ["bearer", "basic"], "bearer") == "basic",
            table.text("username", ""),
            _read_headers(table),
            table.path_to("ca_file", ca_file) if ca_file else None,
            table.number("connect_timeout", 10, 0.01, 86400),
            # Long, because a server may load the model before it answers.
            table.number("idle_timeout", 600, 0.01, 86400),
            table.integer("retries", 3, 0, 100),
            {
                name: "".join(read_variables(table.verbatim("headers_env"), name)[:1])
                for name in table.verbatim("headers_env").values
            },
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
    def slot(self) -> KeySlot:
        parts = urlsplit(self.base_url)
        return KeySlot(self.provider, self.key_variables, f"{parts.scheme}://{parts.netloc}")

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
        """Headers count too, since gateways take their keys in them."""
        values = [self.authorization, *(v for v in self.headers.values() if len(v) >= 8)]
        secret = self.key.secret if self.key else ""
        password = secret.partition(":")[2] if self.basic else ""
        return [secret, password, *(value.rpartition(" ")[2] for value in values)]

    @property
    def key_cure(self) -> str:
        if self.key:
            return f"Check the key from {self.key.source}."
        if self.key_variables:
            return f"Put your key in {self.key_variables[0]}, or enter it in the app."
        return "Set api_key_env for this provider, or enter a key in the app."


def read_variables(table: Table, key: str) -> tuple[str, ...]:
    names = tuple(name.removeprefix("$") for name in table.texts(key) if name)
    if not all(name.isidentifier() for name in names):
        # The value is not repeated: it is most likely the key itself.
        raise table.error(key, "must name an environment variable, such as LAB_KEY.")
    return names


def _read_url(table: Table, ends_in_v1: bool) -> str:
    url = _ROUTES.sub("", table.text("base_url").rstrip("/"))
    url = re.sub(r"^https?://", lambda scheme: scheme[0].lower(), url, flags=re.IGNORECASE)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise table.error("base_url", 'must be a URL, such as "http://127.0.0.1:8080/v1".')
    if parts.username or parts.query:
        raise table.error("base_url", "cannot hold a password or a query. Use api_key_env.")
    if ends_in_v1:
        return url if parts.path else f"{url}/v1"
    return url.removesuffix("/v1").removesuffix("/v2")


def _read_headers(table: Table) -> dict[str, str]:
    headers = {}
    for key in ("headers", "headers_env"):
        source = table.verbatim(key)
        for name in source.values:
            if key == "headers":
                value = source.text(name)
            else:
                value = "".join(os.environ.get(v, "") for v in read_variables(source, name)).strip()
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise source.error(name, "is no header. Use plain ASCII, on one line.")
            if value:
                headers[name] = value
    return headers
