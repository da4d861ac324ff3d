import os
import re
import shutil
import signal
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import tomli_w
from huggingface_hub import snapshot_download  # now, while the Hub is not switched off
from hypothesis import settings

import playground
from tests.support.bench import GPT2, SMOL, SMOL_VLM, make_workbench
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Models stay in the real cache, though each test gets a home of its own.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
os.environ.setdefault("HF_HOME", str(_CACHE / "huggingface"))
os.environ["COLORTERM"] = "truecolor"
# Tests run side by side, and a model's idle threads would spin on the cores that the others need.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# A shell's background job ignores Ctrl+C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the user's config or keys, and only fixtures that fetch models see the Hub."""
    for name in list(os.environ):
        if re.fullmatch(
            r"XDG_.*|PLAYGROUND_CONFIG|NO_COLOR|TMUX|VISUAL|EDITOR|(?i:.*_PROXY)|.*_(KEY|TOKEN)|(OPENAI|ANTHROPIC|CO|OLLAMA)_.*",
            name,
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / ".data"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def server():
    server = Server()
    yield server
    server.close()


@pytest.fixture
def lab(server):
    return {"lab": {"kind": "openai-compatible", "base_url": f"{server.url}/v1"}}


@pytest.fixture
def lab_config(lab, home):
    path = home / "lab.toml"
    path.write_text(
        f'[providers.lab]\nkind="openai-compatible"\nbase_url="{lab["lab"]["base_url"]}"'
    )
    return str(path)


@pytest.fixture
def native_config(lab_config, server):
    """The same config, in which the scripted server is also "claude" and "gpt", in their APIs."""
    with Path(lab_config).open("a") as config:
        config.write(f'\n[providers.claude]\nkind="anthropic"\nbase_url="{server.url}"')
        config.write(f'\n[providers.gpt]\nkind="openai"\nbase_url="{server.url}/v1"')
    return lab_config


@pytest.fixture
def refusing_url():
    """A port that is ours, and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.fixture
async def bench(lab):
    """Makes workbenches that know the scripted server as lab, and closes them."""
    made = []

    def make(*models, providers=None, **options):
        made.append(make_workbench(*models, providers=lab | (providers or {}), **options))
        return made[-1]

    yield make
    for workbench in made:
        await workbench.aclose()


@pytest.fixture
def python_client(lab, home):
    """Makes Python clients that know the scripted server as lab, and closes them."""
    with ExitStack() as stack:

        def make(history=False, **providers):
            (home / "client.toml").write_text(tomli_w.dumps({"providers": lab | providers}))
            return stack.enter_context(playground.Client(home / "client.toml", history=history))

        yield make


@pytest.fixture(scope="session")
def fetch():
    """Gives a test model's folder. All are fetched now, before `home` takes the proxies away."""
    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return {
        name: Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
        for name in (SMOL, SMOL_VLM, "distilbert/distilgpt2", GPT2, "google/flan-t5-small")
    }.__getitem__


@pytest.fixture(scope="session")
def smol(fetch):
    return fetch(SMOL)


@pytest.fixture(scope="session")
def smol_gguf(smol, tmp_path_factory):
    from tests.support.gguf_file import write_gguf

    path = tmp_path_factory.mktemp("gguf") / "smol-q8.gguf"
    write_gguf(smol, path)
    return path


@pytest.fixture(scope="session")
def exact_gguf(smol, tmp_path_factory):
    """SmolLM2 in float32, where no quantisation adds noise, for tests of the llama backend."""
    from tests.support.gguf_file import write_gguf

    need_llama()
    write_gguf(smol, path := tmp_path_factory.mktemp("gguf") / "smol-f32.gguf", quantise=False)
    return path


def need(thing, reason):
    """What a newcomer may lack, CI must have."""
    if not thing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return thing


def need_llama():
    from playground.core.extras import is_installed

    need(is_installed("llama"), "llama-cpp-python is not installed; make llama compiles it")


def llama_server_program():
    return need(
        os.environ.get("LLAMA_SERVER") or shutil.which("llama-server"),
        "llama-server is not on PATH, and LLAMA_SERVER does not name it (see docs/development.md)",
    )


@pytest.fixture(scope="session")
def llama_server(request):
    """Tests share this one, so it keeps no prompt: a cache would move the next test's figures."""
    model = request.getfixturevalue("smol_gguf")
    with serving(llama_server_program(), model, "--no-cache-prompt") as url:
        yield url


@contextmanager
def serving(program, model, *options):
    from tests.support.faults import free_port, running

    port = free_port()
    log = model.with_suffix(f".{port}.log")
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "-c", "1024"]
    url = f"http://127.0.0.1:{port}"
    with running([*command, "-np", "1", *options], log, f"{url}/health"):
        yield url
