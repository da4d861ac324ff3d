"""Plugins as users get them: installed packages with entry points."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.cli.test_run import run
from tests.support.server import Answer, json_answer, sse

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MORE = '''
class Leaky:
    def __init__(self, settings):
        self.key = settings["api_key"]

    async def stream(self, request):
        yield "Part"
        raise RuntimeError(f"bad {self.key}")

class Released:
    """Uses the plugin's types as the dataclasses that they were released as."""

    def stream(self, request):
        import dataclasses, json
        from playground.plugin import Message, Reasoning, Request

        first = dataclasses.replace(request.messages[0], text="changed")
        again = Request(request.model, (first, Message("user", "more")), request.mode, "", {})
        yield Reasoning("Hm.")
        yield json.dumps([dataclasses.asdict(each) for each in (request, again)])

from playground.plugin import *

class Full:
    """Uses every member and every name that the manual's two tables have ever listed."""

    parameters, prefill, probabilities = ("top_p", "top_n"), True, "raw"

    def list_models(self):
        return ["big"]

    async def aclose(self):
        pass

    async def stream(self, request):
        if request.model == "locked":
            raise ModelError(ErrorKind.AUTH, "No entry.")
        yield Reasoning("")
        yield Reasoning("Hm.")
        yield Notice(f"{request.mode} {request.prefill} {request.params['top_p']}")
        yield Token("Yes", logprob=-0.5, top=(Alternative("No", -1.0),), span=2)
        yield Usage(7, 3)
        yield Finish(FinishReason.LENGTH)
'''


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The worked example, installed by pip, beside the example in the docs and some faulty ones."""
    site = tmp_path_factory.mktemp("site")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", site, ROOT / "examples/forefront"], check=True)
    documented = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL
    )
    (site / "mine.py").write_text(documented[1] + MORE)
    (site / "broken.py").write_text("raise SystemExit('no licence')")
    (site / "mine-1.dist-info").mkdir()
    (site / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    points = (
        "[playground.providers]\necho = mine:Echo\nleaky = mine:Leaky\nbroken = broken:Nothing\n"
        "released = mine:Released\nfull = mine:Full\n"
    )
    (site / "mine-1.dist-info/entry_points.txt").write_text(points)
    return site


@pytest.fixture(autouse=True)
def _installed(site, server, home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("ITS_KEY", "sk-plugin-secret")
    monkeypatch.setenv("PLAYGROUND_CONFIG", str(home / "c.toml"))
    (home / "c.toml").write_text(
        f'[providers.forefront]\nbase_url = "{server.url}"\napi_key_env = "ITS_KEY"\n'
        '[providers.leaky]\napi_key_env = "ITS_KEY"'
    )


def results(*arguments):
    return json.loads(run("run", "--format", "json", *arguments).stdout)["results"]


def test_a_request_reaches_a_plugin_in_the_shape_that_was_released():
    (result,) = results("-m", "released:any", "--system", "S", "P")
    request, made = json.loads(result["text"])
    messages = [{"role": "system", "text": "S"}, {"role": "user", "text": "P"}]
    rest = {"model": "any", "mode": "chat", "prefill": "", "params": {}}
    assert (request, result["reasoning"]) == ({"messages": messages, **rest}, "Hm.")
    assert [message["text"] for message in made["messages"]] == ["changed", "more"]


def test_every_documented_name_works():
    (full,) = results("-m", "full:big", "--top-p", "0.5", "--prefill", "So", "P")
    assert (full["reasoning"], full["finish_reason"]) == ("Hm.", "length")
    assert full["notice_codes"][full["notices"].index("chat So 0.5")] == "plugin"
    assert [(token["text"], token["logprob"]) for token in full["tokens"]] == [("Yes", -0.5)]
    assert full["usage"]["prompt_tokens"] == 7
    assert "big" in run("models", "full").stdout
    assert "No entry." in results("-m", "full:locked", "P")[0]["error"]["message"]


def test_a_class_that_only_yields_text_gets_stops_a_finish_and_timing():
    (echo,) = results("-m", "echo:any", "--stop", "o th", "--seed", "1", "one two three")
    assert (echo["text"], echo["finish_reason"]) == ("one tw", "stop")
    assert echo["timing"]["ttft_s"] > 0
    assert "seed was left out: this model does not take it." in echo["notices"]


def test_a_broken_plugin_is_reported_and_the_rest_go_on():
    broken, leaky, echo = results("-m", "broken:m", "-m", "leaky:m", "-m", "echo:m", "Hi")
    assert "could not be loaded (SystemExit: no licence)" in broken["error"]["message"]
    assert (leaky["text"], "bad [key]" in leaky["error"]["message"]) == ("Part", True)
    assert echo["status"] == "completed"
    listed = run("models")
    assert (listed.returncode, "demo:trigram" in listed.stdout) == (0, True)
    assert "broken: The broken plugin could not be loaded" in listed.stderr
    assert re.search(r"✗ broken", run("doctor").stdout)


def forefront_events(*texts):
    for count in range(1, len(texts) + 1):
        so_far = texts[:count]
        tops = [{"other": -2.0, text: -0.5, "pad": -3000} for text in so_far]
        columns = {"tokens": so_far, "token_logprobs": [-0.5] * count, "top_logprobs": tops}
        yield sse(quote("".join(so_far)), "update") + sse({"logprobs": [columns]}, "message")


@pytest.mark.parametrize("top_n", [0, 2])
def test_forefront(top_n, server):
    events = [*forefront_events("Hi", " é%\n"), sse("", "end")]
    server.script("/gpt-j/completions/v1", Answer(events))
    (result,) = results("-m", "forefront:gpt-j/v1", "--max-tokens", "9", "--top-n", str(top_n), "P")
    assert server.posts[0].body == {"text": "P", "length": 9, "logprobs": top_n, "stream": True}
    assert server.posts[0].headers["authorization"] == "Bearer sk-plugin-secret"
    assert (result["status"], result["text"]) == ("completed", "Hi é%\n")
    assert [other["text"] for other in result["tokens"][0]["top"]] == ["Hi", "other"][:top_n]


@pytest.mark.parametrize(
    ("answer", "kind", "text"),
    [(json_answer({}, 401), "auth", ""), (Answer([*forefront_events("Hi")]), "protocol", "Hi")],
)
def test_forefronts_faults(answer, kind, text, server):
    server.script("/gpt-j/completions/v1", answer)
    (result,) = results("-m", "forefront:gpt-j/v1", "P")
    assert (result["error"]["kind"], result["text"]) == (kind, text)
