"""Copies of SmolLM2 with one planted fault each, and healthy ones, as files and on real servers."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import gguf
import httpx2
import psutil
import tomli_w

from tests.support.gguf_file import write_gguf

TOOLS_TEMPLATE = Path(__file__).with_name("tools_template.jinja")
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
MODELFILE = {
    "TEMPLATE": '''"""{{- range $i, $m := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if ne (len (slice $.Messages $i)) 1 }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ end }}{{ end }}"""''',
    "SYSTEM": "You are a helpful AI assistant named SmolLM, trained by Hugging Face",
    "PARAMETER num_ctx": 8192,
    "PARAMETER repeat_penalty": 1,
}
_KINDS = gguf.GGUFValueType
_TYPES = {str: _KINDS.STRING, bool: _KINDS.BOOL, int: _KINDS.UINT32, float: _KINDS.FLOAT32}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, log, health, env=None):
    """Run a server until the block ends, and then end its children too."""
    with log.open("wb") as output:
        process = psutil.Popen(command, stdout=output, stderr=output, env=env)
    try:
        deadline = time.monotonic() + 120
        while b"istening" not in log.read_bytes() or httpx2.get(health).is_error:
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                each.kill()
        process.wait()


class Workshop(ExitStack):
    """Makes variants of one checkpoint in a folder. Each method returns a model's name."""

    def __init__(self, original, folder, llama_server, ollama):
        super().__init__()
        self.original, self.folder = original, folder
        self._llama_server, self._ollama = llama_server, ollama
        self.providers, self._count = {}, 0

    @property
    def config(self):
        path = self.folder / "config.toml"
        path.write_text(tomli_w.dumps({"providers": self.providers}))
        return path

    def checkpoint(self, weights=None, **files):
        """`files` has the changes to each JSON file. `weights` changes the tensors in place."""
        from safetensors.torch import load_file, save_file

        (folder := self._new()).mkdir()
        for file in self.original.iterdir():
            if file.stem in files:
                fields = json.loads(file.read_bytes()) | files[file.stem]
                (folder / file.name).write_text(json.dumps(fields))
            elif weights and file.suffix == ".safetensors":
                weights(tensors := load_file(file))
                save_file(tensors, folder / file.name, {"format": "pt"})
            else:
                (folder / file.name).symlink_to(file)
        return f"transformers:{folder}"

    def adapter(self):
        """Return a random LoRA, and a checkpoint with it merged in."""
        import peft
        import torch
        import transformers

        torch.manual_seed(0)
        base = transformers.AutoModelForCausalLM.from_pretrained(self.original)
        model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                weight.data.normal_(0, 0.01)
        model.save_pretrained(folder := self._new())
        merged = model.merge_and_unload().state_dict()
        return f"transformers:{folder}", self.checkpoint(
            lambda tensors: tensors.update({name: merged[name] for name in tensors})
        )

    def gguf(self, keys=None, edit=None, source=None, kind="Q8_0", permute=True):
        def change(writer):
            for key, value in (keys or {}).items():
                writer.kv_data[0].pop(key, None)
                if value is not None:
                    writer.add_key_value(key, value, _TYPES[type(value)])
            if edit:
                edit(writer)

        path = self._new(".gguf")
        checkpoint = Path(source.partition(":")[2]) if source else self.original
        write_gguf(checkpoint, path, kind == "Q8_0", change, permute)
        if kind != "Q8_0":
            whole, path = path, self._new(".gguf")
            program = Path(self._llama_server).with_name("llama-quantize")
            subprocess.run([program, whole, path, kind], check=True, capture_output=True)
            whole.unlink()
        return f"llama:{path}"

    def llama_server(self, *flags, file=None):
        path, port = (file or self.gguf()).partition(":")[2], free_port()
        command = [self._llama_server, "-m", path, "--host", "127.0.0.1", "--port", str(port)]
        url = f"http://127.0.0.1:{port}"
        self.enter_context(running([*command, *flags], self._new(".log"), f"{url}/health"))
        self.providers[f"s{port}"] = {"like": "llama-server", "base_url": f"{url}/v1"}
        return f"s{port}:smol"

    def ollama(self, changes=None, file=None):
        lines = {"FROM": (file or self.gguf()).partition(":")[2], **MODELFILE, **(changes or {})}
        modelfile = self._new(".Modelfile")
        modelfile.write_text("".join(f"{k} {v}\n" for k, v in lines.items() if v is not None))
        command = [self._ollama, "create", modelfile.stem, "-f", modelfile]
        subprocess.run(command, check=True, capture_output=True, env=self._ollama_environment)
        return f"ollama:{modelfile.stem}"

    @cached_property
    def _ollama_environment(self):
        host = f"127.0.0.1:{free_port()}"
        own = {"HOME": str(self.folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        env = {k: v for k, v in os.environ.items() if not k.startswith("OLLAMA")} | own
        url = f"http://{host}"
        self.enter_context(running([self._ollama, "serve"], self._new(".log"), url, env))
        self.providers["ollama"] = {"base_url": url}
        return env

    def _new(self, ending=""):
        self._count += 1
        return self.folder / f"m{self._count}{ending}"


@contextmanager
def workshop(original, folder, llama_server, ollama):
    folder.mkdir()
    try:
        with Workshop(original, folder, llama_server, ollama) as shop:
            yield shop
    finally:
        shutil.rmtree(folder)  # each copy is hundreds of megabytes


class Case(NamedTuple):
    stage: str
    """The stage of its only finding, or "" if it is healthy."""
    words: str
    """What that finding says."""
    make: Callable
    """Takes a `Workshop`, and returns the model, or else a reference and the model."""


def _as_text(token):
    def edit(writer):
        writer.kv_data[0]["tokenizer.ggml.token_type"].value[token] = gguf.TokenType.NORMAL

    return edit


def _lose_token(writer):
    writer.kv_data[0]["tokenizer.ggml.tokens"].value[16] = "[PAD16]"


def _keep_last_turns(writer):
    template = writer.kv_data[0]["tokenizer.chat_template"]
    template.value = template.value.replace("in messages", "in messages[-6:]")


def _lose_merges(writer):
    del writer.kv_data[0]["tokenizer.ggml.merges"].value[-2000:]


def _normalising(shop):
    generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
    return shop.checkpoint(tokenizer={"normalizer": {"type": "NFKC"}}, tokenizer_config=generic)


def _lose_embedding(tensors):
    table = tensors["model.embed_tokens.weight"]
    table[2] = table.mean(0)


def _rescale(tensors):
    for name, tensor in tensors.items():
        if "post_attention_layernorm" in name:
            tensor[::2] /= 2
        elif "gate_proj" in name or "up_proj" in name:
            tensor[:, ::2] *= 2


def _swap_tensors(writer):
    one, other = (writer.tensors[0][f"blk.{layer}.ffn_up.weight"] for layer in (20, 21))
    one.tensor, other.tensor = other.tensor, one.tensor


def _tune(tensors):
    """Move every weight by 1% of its spread, which is a ninth of what Q4_0's rounding does."""
    import torch

    torch.manual_seed(0)
    for name, tensor in tensors.items():
        tensors[name] = tensor.float() + 0.01 * tensor.float().std() * torch.randn(tensor.shape)


def _with_tools(shop, *flags):
    reference = shop.checkpoint(tokenizer_config={"chat_template": TOOLS_TEMPLATE.read_text()})
    return reference, shop.llama_server(*flags, file=shop.gguf(source=reference))


def _merged(shop):
    adapter, merged = shop.adapter()
    return adapter, shop.gguf(source=merged, kind="Q4_K_M")


def _with_bos(shop):
    """Return a checkpoint whose tokenizer begins every text with the first token."""
    special = {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [0], "tokens": ["<|endoftext|>"]}}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    single = [{"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}, text]
    processor = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [text, text],
        "special_tokens": special,
    }
    return shop.checkpoint(tokenizer={"post_processor": processor})


_TEMPLATE, _ROPE, _EOS = (
    "tokenizer.chat_template",
    "llama.rope.freq_base",
    "tokenizer.ggml.eos_token_id",
)
_ADD_BOS = {"tokenizer.ggml.add_bos_token": True}
_SAMPLED = {"do_sample": True, "temperature": 0.2}

HEALTHY = {
    "bfloat16": Case("", "", lambda s: f"transformers:{s.original},dtype=bfloat16"),
    "an exact rescaling": Case("", "", lambda s: s.checkpoint(_rescale)),
    "Q8_0": Case("", "", lambda s: s.gguf()),
    "Q4_0": Case("", "", lambda s: s.gguf(kind="Q4_0")),
    "Q2_K": Case("", "", lambda s: s.gguf(kind="Q2_K")),
    "merged adapter in Q4_K_M": Case("", "", _merged),
    "llama-server": Case("", "", lambda s: s.llama_server()),
    "llama-server with Q4_0": Case("", "", lambda s: s.llama_server(file=s.gguf(kind="Q4_0"))),
    "llama-server with tools": Case("", "", _with_tools),
    "llama-server against its file": Case(
        "", "", lambda s: (f := s.gguf(kind="Q4_0"), s.llama_server(file=f))
    ),
    "Ollama": Case("", "", lambda s: s.ollama()),
}
FILES = {
    "no default system prompt": Case(
        "template", "leaves out the default system prompt", lambda s: s.gguf({_TEMPLATE: CHATML})
    ),
    "no template": Case("template", "no chat template", lambda s: s.gguf({_TEMPLATE: None})),
    "a template that forgets": Case(
        "template", "over 25 turns", lambda s: s.gguf(edit=_keep_last_turns)
    ),
    "lost merges": Case("tokens", "its merges differ", lambda s: s.gguf(edit=_lose_merges)),
    "a normaliser": Case("tokens", "compatibility", _normalising),
    "a lost embedding": Case(
        "numbers", "other embeddings", lambda s: s.gguf(source=s.checkpoint(_lose_embedding))
    ),
    "a suppressed token": Case(
        "sampler",
        "suppress_tokens",
        lambda s: s.checkpoint(generation_config={"suppress_tokens": [7042]}),
    ),
    "a lost newline": Case(
        "template",
        'leaves out "↵"',
        lambda s: s.gguf({_TEMPLATE: CHATML.replace("assistant\n", "assistant")}),
    ),
    "another pre-tokenizer": Case(
        "tokens", "tokenizer.ggml.pre", lambda s: s.gguf({"tokenizer.ggml.pre": "llama-bpe"})
    ),
    "an added BOS": Case("tokens", "add_bos_token", lambda s: s.gguf(_ADD_BOS)),
    "a missing BOS": Case("tokens", "puts no BOS", lambda s: (_with_bos(s), s.gguf())),
    "a special token as text": Case(
        "tokens", 'splits the special token "<|im_start|>"', lambda s: s.gguf(edit=_as_text(1))
    ),
    "a lost added token": Case(
        "tokens", "has lost the added token", lambda s: s.gguf(edit=_lose_token)
    ),
    "a full stop as the end token": Case("stop", "end early", lambda s: s.gguf({_EOS: 30})),
    "an end token that generate ignores": Case(
        "stop", "runs on", lambda s: s.checkpoint(generation_config={"eos_token_id": 0})
    ),
    "a short context": Case("context", "2,048", lambda s: s.gguf({"llama.context_length": 2048})),
    "a RoPE base": Case(
        "numbers",
        "RoPE base is 10,000 and the checkpoint's is 100,000",
        lambda s: s.gguf({_ROPE: 1e4}),
    ),
    "no RoPE base": Case("numbers", "RoPE base were about 10,000", lambda s: s.gguf({_ROPE: None})),
    "an epsilon": Case(
        "numbers", "epsilon", lambda s: s.gguf({"llama.attention.layer_norm_rms_epsilon": 1e-6})
    ),
    "an activation": Case(
        "numbers", "hidden_act", lambda s: s.checkpoint(config={"hidden_act": "gelu"})
    ),
    "an adapter that was not merged": Case(
        "numbers", "was not merged", lambda s: (s.adapter()[0], s.gguf(kind="Q4_0"))
    ),
    "another fine-tune in Q4_0": Case(
        "numbers", "other weights", lambda s: s.gguf(source=s.checkpoint(_tune), kind="Q4_0")
    ),
    "unpermuted heads": Case("numbers", "query and key", lambda s: s.gguf(permute=False)),
    "swapped tensors": Case("numbers", "blk.20.ffn_up", lambda s: s.gguf(edit=_swap_tensors)),
    "lost sampling defaults": Case(
        "sampler", "temperature 0.8", lambda s: (s.checkpoint(generation_config=_SAMPLED), s.gguf())
    ),
}
SERVERS = {
    "--chat-template": Case(
        "template", "default system prompt", lambda s: s.llama_server("--chat-template", "chatml")
    ),
    "--no-prefill-assistant": Case(
        "template", "--no-prefill-assistant", lambda s: s.llama_server("--no-prefill-assistant")
    ),
    "--ignore-eos": Case("stop", "--ignore-eos", lambda s: s.llama_server("--ignore-eos")),
    "--override-kv": Case(
        "stop",
        "early",
        lambda s: s.llama_server("--override-kv", "tokenizer.ggml.eot_token_id=int:30"),
    ),
    "--ctx-size": Case("context", "512", lambda s: s.llama_server("-c", "512", "--context-shift")),
    "--rope-freq-base in Q4_0": Case(
        "numbers",
        "RoPE base were about 10,000",
        lambda s: s.llama_server("--rope-freq-base", "10000", file=s.gguf(kind="Q4_0")),
    ),
    "--rope-scale": Case(
        "numbers",
        "scaled by about 2",
        lambda s: s.llama_server("--rope-scaling", "linear", "--rope-scale", "2"),
    ),
    "--cache-type-k": Case(
        "numbers", "--cache-type-k", lambda s: s.llama_server("--cache-type-k", "q4_0")
    ),
    "--repeat-penalty": Case(
        "sampler", "repetition_penalty 1.3", lambda s: s.llama_server("--repeat-penalty", "1.3")
    ),
    "--n-predict": Case("sampler", "max_tokens 128", lambda s: s.llama_server("-n", "128")),
    "--samplers": Case(
        "sampler",
        "ignores top_k",
        lambda s: s.llama_server("--samplers", "penalties;top_p;min_p;temperature"),
    ),
    "--skip-chat-parsing": Case(
        "tools", "in the reply's text", lambda s: _with_tools(s, "--skip-chat-parsing")
    ),
    "--cache-reuse": Case(
        "repeatability", "--cache-reuse", lambda s: s.llama_server("--cache-reuse", "8")
    ),
    "no SYSTEM": Case("template", "`SYSTEM`", lambda s: s.ollama({"SYSTEM": None})),
    "a doubled BOS": Case("tokens", "doubles the BOS", lambda s: s.ollama(file=s.gguf(_ADD_BOS))),
    "PARAMETER stop": Case("stop", "stop sequence", lambda s: s.ollama({"PARAMETER stop": '"."'})),
    "no num_ctx": Case(
        "context", "silently drops", lambda s: s.ollama({"PARAMETER num_ctx": None})
    ),
    "no repeat_penalty": Case(
        "sampler", "repeat_penalty 1", lambda s: s.ollama({"PARAMETER repeat_penalty": None})
    ),
}
CASES = HEALTHY | FILES | SERVERS


def pair_of(case, shop):
    made = case.make(shop)
    return made if isinstance(made, tuple) else (f"transformers:{shop.original}", made)
