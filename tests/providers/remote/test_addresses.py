"""Where a request goes, and which key may go with it."""

import pytest

from playground.core.errors import UsageError
from playground.providers.catalog import catalog
from playground.reports.formats import FORMATS
from tests.cli.test_run import run
from tests.support.bench import ask, make_client
from tests.support.comparisons import render
from tests.support.server import chat_answer, json_answer


@pytest.mark.parametrize(
    ("written", "address"),
    [
        (":1234", "http://127.0.0.1:1234"),
        ("::", "http://[::1]:11434"),
        ("::1", "http://[::1]:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        ("box/ollama", "http://box:11434/ollama"),
        (' "box:9" ', "http://box:9"),
        ("https://box/", "https://box"),
        ("https://box/v1/", "https://box"),
    ],
)
def test_ollamas_host_is_read_as_ollama_reads_it(written, address, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", written)
    assert make_client().registry.provider("ollama").address == address


def test_a_bad_address_is_blamed_on_the_variable_that_gave_it(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "box:99999")
    with pytest.raises(UsageError, match="environment: OLLAMA_HOST must be a URL"):
        make_client().registry.provider("ollama")


@pytest.mark.parametrize("field", ["base_url", "older_base_url"])
async def test_llama_server_is_found_at_either_of_its_ports(
    field, server, refusing_url, bench, monkeypatch
):
    for name in ("base_url", "older_base_url"):
        url = f"{server.url}/v1" if name == field else refusing_url
        monkeypatch.setattr(catalog()["llama-server"], name, url)
    server.script("m", chat_answer("Hi"))
    assert (await ask(bench("llama-server:m"))).text == "Hi"


@pytest.fixture
def gateway(server, home, monkeypatch):
    """OpenAI's address in .env, and a key for OpenAI itself in the environment."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-vendor")
    (home / ".env").write_text(f"OPENAI_BASE_URL={server.url}/v1\n")
    assert make_client().registry.provider("openai").address == f"{server.url}/v1"
    server.script("m", json_answer({"error": "who?"}, 401))
    return home / ".env"


async def test_an_address_and_a_key_in_dotenv_are_used_together(gateway, server, bench):
    gateway.write_text(gateway.read_text() + "OPENAI_API_KEY=sk-for-the-gateway")
    await ask(bench("openai:m"))
    assert server.posts[0].headers["authorization"] == "Bearer sk-for-the-gateway"


async def test_no_other_key_goes_to_an_address_that_only_dotenv_gave(gateway, server, bench):
    workbench = bench(
        "openai:m", providers={"openai": {"headers_env": {"X-Key": "OPENAI_API_KEY"}}}
    )
    reply = await ask(workbench)
    assert "sk-for" not in str([seen.headers for seen in server.seen])
    assert "headers were not sent" in reply.notices[0]
    assert "Its address comes from .env" in reply.error.message
    with pytest.raises(UsageError, match="has to come from there too"):
        await workbench.registry.save_key("openai", "sk-typed")


@pytest.mark.parametrize("form", ["http://:hunter2@{}/v1", "http://{}/v1#hunter2"])
async def test_a_key_in_base_url_is_shown_nowhere(form, server, bench, home):
    url = form.format(server.url.removeprefix("http://"))
    workbench = bench("lab:m", providers={"lab": {"kind": "openai-compatible", "base_url": url}})
    reply = await ask(workbench)
    assert (server.posts[0].path, "is not sent" in reply.notices[0]) == (
        "/v1/chat/completions",
        True,
    )
    (home / "c.toml").write_text(f'[providers.lab]\nkind = "openai-compatible"\nbase_url = "{url}"')
    shown = [render(workbench.comparison, name) for name in FORMATS]
    for command in ("config", "doctor", "models"):
        done = run(command, "--config", "c.toml")
        shown += [done.stdout, done.stderr]
    assert [text for text in shown if "hunter2" in text] == []
