"""Where a server is and how to sign in to it."""

import ipaddress
import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from playground.core.capabilities import Probabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.settings import Table

KEYS = ("base_url", "api_key_env", "probabilities")


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: str
    base_url: str
    api_key_env: str = ""
    probabilities: Probabilities = Probabilities.UNSTATED
    connect_timeout_s: float = 10
    idle_timeout_s: float = 600
    """Long, because a server may load the model before it answers."""

    @classmethod
    def from_table(cls, provider: str, table: Table) -> "Endpoint":
        api_key_env = table.text("api_key_env", "").removeprefix("$")
        if api_key_env and not api_key_env.isidentifier():
            # The value is not repeated: it is most likely the key itself.
            raise table.error("api_key_env", "must name an environment variable, such as LAB_KEY.")
        kind = table.choice("probabilities", list(Probabilities), Probabilities.UNSTATED)
        return cls(provider, _read_url(table), api_key_env, Probabilities(kind))

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")

    def key(self) -> str:
        key = os.environ.get(self.api_key_env, "").strip() if self.api_key_env else ""
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                ErrorKind.AUTH,
                f"{self.api_key_env} holds characters that no key has. Copy the key again.",
            )
        return key


def _read_url(table: Table) -> str:
    url = table.text("base_url").rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise table.error("base_url", 'must be a URL, such as "http://127.0.0.1:8080/v1".')
    if parts.username or parts.query:
        raise table.error("base_url", "cannot hold a password or a query. Use api_key_env.")
    return url if parts.path else f"{url}/v1"
