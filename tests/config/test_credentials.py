import keyring
import keyring.backend
import keyring.backends.fail
import pytest

from playground.config.credentials import Credentials
from playground.core.errors import UsageError
from playground.core.secrets import KeySlot

SLOT = KeySlot("lab", ("LAB_KEY",), "https://lab.invalid")


class MemoryKeyring(keyring.backend.KeyringBackend):
    priority = 0.1

    def __init__(self):
        self.passwords = {}

    def get_password(self, service, username):
        return self.passwords.get(username)

    def set_password(self, service, username, password):
        self.passwords[username] = password

    def delete_password(self, service, username):
        del self.passwords[username]


@pytest.fixture
def system_keyring():
    keyring.set_keyring(backend := MemoryKeyring())
    yield backend
    keyring.set_keyring(keyring.backends.fail.Keyring())


def test_without_a_keyring_a_key_goes_in_a_private_file(home):
    path = home / ".config/playground/keys.json"
    assert Credentials().save(SLOT, " sk-1\n") == str(path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert Credentials().find(SLOT).secret == "sk-1"
    assert "sk-1" not in repr(Credentials().find(SLOT))


def test_with_a_keyring_the_file_holds_no_key(system_keyring, home):
    assert Credentials().save(SLOT, "sk-1") == "the system keyring"
    assert "sk-1" not in (home / ".config/playground/keys.json").read_text()
    assert Credentials().find(SLOT).secret == "sk-1"
    Credentials().save(SLOT, "")
    assert (Credentials().find(SLOT), system_keyring.passwords) == (None, {})


def test_a_saved_key_does_not_follow_its_name_to_another_server():
    Credentials().save(SLOT, "sk-1")
    assert Credentials().find(KeySlot("lab", (), "https://other.invalid")) is None


def test_the_environment_then_dotenv_then_what_was_saved(home, monkeypatch):
    Credentials().save(SLOT, "saved")
    (home / ".env").write_text("LAB_KEY=dotenv")
    assert Credentials().find(SLOT).source == "LAB_KEY in .env"
    monkeypatch.setenv("LAB_KEY", "environment")
    assert Credentials().find(SLOT).secret == "environment"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["LAB_KEY=k$1", 'export LAB_KEY = "k$1 " # mine', "lab_key=k$1"])
def test_dotenv_as_people_write_it(line, encoding, home):
    (home / ".env").write_bytes(f"{line}\r\nnot a line\r\n".encode(encoding))
    assert Credentials().find(SLOT).secret == "k$1"


@pytest.mark.parametrize(("text", "words"), [("{", "damaged"), ('{"version": 2}', "newer")])
def test_a_file_that_cannot_be_read_is_not_overwritten(text, words, home):
    path = home / ".config/playground/keys.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    with pytest.raises(UsageError, match=words):
        Credentials().save(SLOT, "sk-1")
    assert path.read_text() == text
