"""The scripted server, and each program on a pseudo-terminal of its own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HOME

from tests.support.server import Answer, Server, chat_chunk, chat_end, json_answer
from tests.support.terminal import COMMAND, Terminal

SIZE = (160, 48)
LAST = "FINIS"
PEERS = {"oterm": "oterm==0.26.1", "elia": "elia-chat==1.10.0", "ggufdoctor": "ggufdoctor==0.3.0"}
WORDS = "a lamp burned all night above the harbour and small boats came home through fog".split()  # noqa: SIM905

# A benchmark repeats its request, which would otherwise time guesses and not the model.
NO_GUESSES = "[providers.transformers]\nspeculate = false\n[providers.llama]\nspeculate = false\n"
LIBRARIES = {"lm-eval": "lm-eval[api]==0.4.13", "transformer-lens": "transformer-lens==4.5.0"}
_PEERS_HOME = Path(__file__).parents[1] / ".tools" / "peers"
_CYCLE = 240
_INSTRUCTION_LIMITS = (
    "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "FBGEMM_ENABLE_INSTRUCTIONS", "LD_PRELOAD",
)  # fmt: skip
_OTERM_CHAT = """
import asyncio
from oterm.store.store import Store
from oterm.types import ChatModel

async def add():
    store = await Store.get_store()
    await store.save_chat(ChatModel(name="timed", model="m", provider="openai-compat/lab"))

asyncio.run(add())
"""


class Flow:
    """`count` tokens at `rate` a second, each with its top 5, and then `last`."""

    def __init__(self, count, rate, paragraphs):
        self.count, self.rate, self.last = count, rate, LAST
        self._chunks = [
            self._chunk(number, paragraphs and number % 80 == 79) for number in range(_CYCLE)
        ]

    def __iter__(self):
        began = time.monotonic()
        for number in range(self.count):
            if (wait := began + number / self.rate - time.monotonic()) > 0:
                yield wait
            yield self._chunks[number % _CYCLE]
        # When it was due, not when it left: a slow reader holds the server up.
        self.due = began + self.count / self.rate
        yield chat_chunk(f" {self.last}", 0.5) + chat_end()

    def _chunk(self, number, ends_paragraph):
        text = ".\n\n" if ends_paragraph else f" {WORDS[number * 5 % len(WORDS)]}"
        share = 0.08 + 0.9 * (number * 7 % 20) / 20
        others = [(f" other{n}", (1 - share) / 2**n) for n in range(1, 5)]
        return chat_chunk(text, share, others)


class Program(Terminal):
    def __init__(self, program, arguments, env, ready):
        super().__init__(*arguments, size=SIZE, env=env, program=program, inherit=False)
        self.env = env
        self.launch_s = self.written(ready) - self.started

    def written(self, text, since=0):
        """The moment at which `text` reaches the terminal."""
        needle, seen = text.encode(), since

        def arrived():
            nonlocal seen
            start, seen = max(since, seen - len(needle)), len(self.output)
            return self.output.find(needle, start) >= 0

        self.wait_until(arrived, 90)
        return time.monotonic()

    def answer_s(self, keys, text):
        """From sending `keys` until `text` is painted."""
        since, began = len(self.output), time.monotonic()
        self.type(keys)
        return self.written(text, since) - began

    def pause(self, length_s):
        end = time.monotonic() + length_s
        while (left := end - time.monotonic()) > 0:
            self.read(left)

    def ask(self):
        self.type("Hi")
        self.pause(0.3)
        self.answer_s("\r", LAST)

    def cpu_s(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def memory_mb(self):
        return sum(process.memory_info().rss for process in self._processes()) / 1e6

    def _processes(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]


class Rig:
    def __init__(self, folder, data):
        self.folder, self.data = folder, data
        self.empty_config = folder / "empty.toml"
        self.empty_config.touch()
        self.server = Server()
        self.server.script("/v1/models", json_answer({"data": [{"id": "m", "object": "model"}]}))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.close()

    def flow(self, count, rate, model="m", paragraphs=True):
        flow = Flow(count, rate, paragraphs)
        self.server.script(model, Answer(flow))
        return flow

    def home(self):
        """A new one. The server is also the proxy, so nothing gets past loopback."""
        fence = dict.fromkeys(("http_proxy", "https_proxy"), self.server.url)
        fence["no_proxy"] = "127.0.0.1"
        return {
            **fence,
            **{name.upper(): value for name, value in fence.items()},
            "HOME": tempfile.mkdtemp(dir=self.folder),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "COLORTERM": "truecolor",
            "HF_HOME": HF_HOME,
            "HF_HUB_OFFLINE": "1",
            **{name: os.environ[name] for name in _INSTRUCTION_LIMITS if name in os.environ},
        }

    def playground_home(self):
        env = self.home()
        _write(
            env,
            ".config/playground/config.toml",
            f'[providers.lab]\nkind = "openai-compatible"\nbase_url = "{self.server.url}/v1"\n'
            '[providers.half]\nkind = "transformers"\ndtype = "bfloat16"\nspeculate = false\n'
            + NO_GUESSES,
        )
        return env

    def playground(self, *models, flags=("--top-n", "5"), env=None):
        arguments = [*(word for model in models or ["lab:m"] for word in ("-m", model)), *flags]
        return self.playground_with(arguments, env or self.playground_home(), "every pane")

    def playground_with(self, arguments, env, ready):
        return Program(COMMAND, arguments, env, ready)

    def oterm(self):
        program, env = peer_program("oterm"), self.home()
        env |= {"OTERM_DATA_DIR": env["HOME"], "OLLAMA_URL": self.server.url}
        servers = {"lab": {"base_url": f"{self.server.url}/v1"}}
        _write(
            env, "config.json", json.dumps({"splash-screen": False, "openaiCompatible": servers})
        )
        subprocess.run([program.with_name("python"), "-c", _OTERM_CHAT], env=env, check=True)
        return Program(program, [], env, "timed")

    def elia(self):
        env = self.home() | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        _write(
            env,
            ".config/elia/config.toml",
            'default_model = "lab"\n[[models]]\nid = "lab"\nname = "openai/m"\n'
            f'api_base = "{self.server.url}/v1"\napi_key = "none"\n',
        )
        return Program(peer_program("elia"), [], env, "History")


def command(env, *arguments):
    done = subprocess.run([COMMAND, *arguments], env=env, capture_output=True, check=True)
    return done.stdout


def llama_tools():
    if not (server := os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")):
        sys.exit("This needs llama.cpp's programs. Put them on PATH, or set LLAMA_SERVER.")
    return Path(server).parent


@contextmanager
def slow_server(rig, reply_s, count):
    """Give the process, its address, and a config that knows it as lab."""
    line = [sys.executable, "-m", "benchmarks.slow_server", str(reply_s), str(count)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, config = server.stdout.readline().strip(), rig.folder / "slow.toml"
            config.write_text(f'[providers.lab]\nkind = "openai-compatible"\nbase_url = "{url}/v1"')
            yield server, url, config
        finally:
            server.terminate()


def peak_mb(env, arguments):
    """Return the most that the command and its workers held together."""
    peak, quiet = 0, {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([COMMAND, *arguments], env=env, **quiet) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children()]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    assert process.returncode == 0, process.returncode
    return peak / 1e6


def seconds(work, /, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def ms(time_s):
    return f"{time_s * 1000:.{2 if time_s < 0.001 else 1 if time_s < 0.01 else 0}f} ms"


def _write(env, name, text):
    path = Path(env["HOME"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def peer_program(name):
    """Each in an environment of its own, since they want other versions of Textual."""
    folder = _PEERS_HOME / PEERS[name].partition("=")[0]
    if not (folder / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", PEERS[name]], check=True)
    return folder / "bin" / name


def python_with(name):
    """An environment that has a peer's library, and borrows our torch and transformers."""
    folder = _PEERS_HOME / name
    if not (done := folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        (site,) = folder.glob("lib/python*/site-packages")
        (site / "ours.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([folder / "bin/pip", "install", "--quiet", LIBRARIES[name]], check=True)
        done.touch()
    return folder / "bin" / "python"
