"""Keys: from the environment, a .env file, the system keyring, or a file of the user's own."""

import io
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from playground.config.files import read_text, write_privately
from playground.config.folders import config_folder
from playground.core.errors import UsageError
from playground.core.secrets import Key, KeySlot

VERSION = 1
_SERVICE = "playground"
_KEYRING = "the system keyring"


class _SavedKey(msgspec.Struct, omit_defaults=True):
    origin: str | None = None
    keyring: bool = False
    key: str = ""
    """This is empty for a key that is kept in the keyring."""


class _Versioned(msgspec.Struct):
    version: int


class _KeysFile(_Versioned):
    keys: dict[str, _SavedKey]


class Credentials:
    """Finds and saves providers' keys. Both block, so call them off the event loop."""

    def find(self, slot: KeySlot) -> Key | None:
        if slot.env_file:
            return _from_dotenv(slot.env_file, slot)
        return self._from_variables(slot) or self._from_saved(slot)

    def save(self, slot: KeySlot, secret: str) -> str:
        """Save a key, or forget it if `secret` is empty. Return where it went."""
        import keyring

        if slot.env_file and secret.strip():
            raise UsageError(
                f"The address of {slot.provider} comes from {slot.env_file}, so its key has to "
                "come from there too. Put it in that file, or set the address in the config."
            )
        saved, secret = self._read(), _trim(secret)
        if saved.pop(slot.provider, _SavedKey()).keyring:
            with suppress(Exception):
                keyring.delete_password(_SERVICE, slot.provider)
        place = str(self._path)
        if secret:
            try:
                keyring.set_password(_SERVICE, slot.provider, secret)
                in_keyring = keyring.get_password(_SERVICE, slot.provider) == secret
            except Exception:  # there is none, or it is locked; each backend has its own errors
                in_keyring = False
            place = _KEYRING if in_keyring else place
            saved[slot.provider] = _SavedKey(slot.origin, in_keyring, "" if in_keyring else secret)
        content = msgspec.json.format(msgspec.json.encode(_KeysFile(VERSION, saved)))
        try:
            write_privately(self._path, content.decode())
        except OSError as error:
            raise UsageError(f"Cannot write {self._path}: {error.strerror}.") from None
        return place

    @property
    def _path(self) -> Path:
        return config_folder() / "keys.json"

    def _from_variables(self, slot: KeySlot) -> Key | None:
        for name in slot.variables:
            if secret := _trim(os.environ.get(name, "")):
                return Key(secret, name)
        return next(filter(None, (_from_dotenv(path, slot) for path in _dotenv_files())), None)

    def _from_saved(self, slot: KeySlot) -> Key | None:
        # The file also lists what is in the keyring, which may prompt whenever it is asked.
        saved = self._read().get(slot.provider, _SavedKey())
        if saved.origin != slot.origin:
            return None
        if not saved.keyring:
            return Key(saved.key, str(self._path))
        import keyring

        with suppress(Exception):
            if secret := keyring.get_password(_SERVICE, slot.provider):
                return Key(secret, _KEYRING)
        return None

    def _read(self) -> dict[str, _SavedKey]:
        if not self._path.exists():
            return {}
        text = read_text(self._path)
        try:
            if msgspec.json.decode(text, type=_Versioned).version > VERSION:
                raise UsageError(f"{self._path} is from a newer playground. Upgrade to read it.")
            return msgspec.json.decode(text, type=_KeysFile, strict=False).keys
        except (msgspec.DecodeError, RecursionError):
            raise UsageError(f"{self._path} is damaged. Mend it or delete it.") from None


def find_in_dotenv(name: str) -> tuple[str, Path] | None:
    """Return a variable's value in the first .env file that has it, and that file."""
    for path in _dotenv_files():
        with suppress(UsageError):  # a file that cannot be read is reported when a key is needed
            if value := _read_dotenv(path).get(name.upper(), "").strip():
                return value, path
    return None


def _dotenv_files() -> tuple[Path, Path]:
    return Path(".env"), config_folder() / ".env"


def _from_dotenv(path: Path, slot: KeySlot) -> Key | None:
    values = _read_dotenv(path) if slot.variables else {}
    for name in slot.variables:
        if secret := _trim(values.get(name.upper(), "")):
            return Key(secret, f"{name} in {path}")
    return None


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    # The parser alone: dotenv_values would log each odd line over the interface.
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(read_text(path)))
    return {line.key.upper(): line.value for line in lines if line.key and line.value}


def _trim(secret: str) -> str:
    return secret.strip().strip("\"'\u200b\ufeff").strip()
