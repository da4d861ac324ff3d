"""What to change for each kind of fault, in the terms of whatever runs the model."""

from enum import Enum, auto

from playground.core.inspection import Runtime


class Fault(Enum):
    TEMPLATE = auto()
    DEFAULT_SYSTEM = auto()
    PREFILL = auto()
    TOKENIZER = auto()
    ADDS_BOS = auto()
    END_TOKEN = auto()
    STOP = auto()
    EARLY_END = auto()
    CONTEXT = auto()
    METADATA = auto()
    ROPE_BASE = auto()
    ROPE_SCALE = auto()
    ARITHMETIC = auto()
    DEFAULT = auto()
    IGNORED = auto()
    PARSER = auto()
    CACHE = auto()


_CONVERT = "Convert it again"
_CURES: dict[Fault, dict[Runtime | None, str]] = {
    Fault.TEMPLATE: {
        Runtime.CHECKPOINT: "Save the reference's chat template with this one's tokenizer",
        Runtime.GGUF: f"{_CONVERT}, or set `tokenizer.chat_template` to the reference's template",
        Runtime.LLAMA_SERVER: "Give it the reference's template with `--jinja "
        "--chat-template-file`",
        Runtime.OLLAMA: "Correct `TEMPLATE` in the Modelfile",
        Runtime.VLLM: "Give it the reference's template with `--chat-template`",
        None: "Give the server the reference's chat template",
    },
    Fault.DEFAULT_SYSTEM: {Runtime.OLLAMA: "Make `SYSTEM` in the Modelfile match the reference"},
    Fault.PREFILL: {
        Runtime.LLAMA_SERVER: "Start it without `--no-prefill-assistant` and `--skip-chat-parsing`"
    },
    Fault.TOKENIZER: {
        Runtime.CHECKPOINT: "Save the reference's tokenizer in its folder",
        Runtime.VLLM: "Give it the reference's tokenizer with `--tokenizer`",
        Runtime.OTHER: "Give the server the reference's tokenizer",
        None: "Convert the GGUF again, from a folder that has all of the reference's tokenizer "
        "files",
    },
    Fault.ADDS_BOS: {
        Runtime.GGUF: "Set `tokenizer.ggml.add_bos_token` to {value}",
        Runtime.LLAMA_SERVER: "Pass `--override-kv tokenizer.ggml.add_bos_token=bool:{value}`",
        Runtime.OLLAMA: "Set `tokenizer.ggml.add_bos_token` to {value} in the GGUF",
    },
    Fault.END_TOKEN: {
        Runtime.CHECKPOINT: "Set `eos_token_id` to {value} in generation_config.json",
        Runtime.GGUF: "Set `tokenizer.ggml.eos_token_id` to {value}",
        Runtime.LLAMA_SERVER: "Pass `--override-kv tokenizer.ggml.eos_token_id=int:{value}`",
        Runtime.OLLAMA: "Set `tokenizer.ggml.eos_token_id` to {value} in the GGUF",
        None: "Make {value} the end token, as `eos_token_id` in generation_config.json",
    },
    Fault.STOP: {
        Runtime.LLAMA_SERVER: "Start it without that `--reverse-prompt`",
        Runtime.OLLAMA: "Take that `PARAMETER stop` out of the Modelfile",
        None: "Check its stop sequences and its end tokens",
    },
    Fault.EARLY_END: {
        Runtime.VLLM: "Check `eos_token_id` in the generation_config.json that it loads",
        Runtime.OTHER: "Check its end tokens and its stop sequences",
        None: "Check the GGUF's `eos_token_id`, `eot_token_id` and `eom_token_id`, and any "
        "override",
    },
    Fault.CONTEXT: {
        Runtime.CHECKPOINT: "Set `{key}` to {value} in config.json",
        Runtime.GGUF: "Set `{key}` to {value}",
        Runtime.LLAMA_SERVER: "Raise `--ctx-size`, which its `--parallel` slots may have to share",
        Runtime.OLLAMA: "Add `PARAMETER num_ctx {value}` to the Modelfile",
        Runtime.VLLM: "Pass `--max-model-len {value}`",
        None: "Raise the server's context length",
    },
    Fault.METADATA: {
        Runtime.CHECKPOINT: "Set `{key}` to {value} in config.json",
        None: f"{_CONVERT}, or set `{{key}}` to {{value}}",
    },
    Fault.ROPE_BASE: {
        Runtime.LLAMA_SERVER: "Check `--rope-freq-base`, and `rope.freq_base` in the GGUF",
        Runtime.GGUF: f"{_CONVERT}, or set its `rope.freq_base`",
        None: "Check `rope_theta` in the config that it loads",
    },
    Fault.ROPE_SCALE: {
        Runtime.LLAMA_SERVER: "Check `--rope-scale`, `--rope-freq-scale` and the GGUF's "
        "`rope.scaling`",
        Runtime.GGUF: f"{_CONVERT}, or set its `rope.scaling.factor`",
        None: "Check `rope_scaling` in the config that it loads",
    },
    Fault.ARITHMETIC: {
        Runtime.LLAMA_SERVER: "Check `--cache-type-k`, `--control-vector` and `--override-kv`",
        Runtime.OLLAMA: "Check `OLLAMA_KV_CACHE_TYPE`, and convert the GGUF again",
        Runtime.GGUF: f"{_CONVERT}, with the newest llama.cpp",
        None: "Check its config, and the precision of its cache",
    },
    Fault.DEFAULT: {
        Runtime.CHECKPOINT: "Copy the reference's generation_config.json",
        Runtime.GGUF: "Correct the file's `general.sampling` keys, or set them in each request",
        Runtime.LLAMA_SERVER: "Start it with {value}, or set them in each request",
        Runtime.OLLAMA: "Put {value} in the Modelfile",
        None: "Change the server's defaults, or set them in each request",
    },
    Fault.IGNORED: {
        Runtime.LLAMA_SERVER: "Start it without `--samplers` and `--sampler-seq`",
        None: "Do not rely on that setting there, or use the server's own API if it has one",
    },
    Fault.PARSER: {
        Runtime.LLAMA_SERVER: "Start it with `--jinja`, and without `--skip-chat-parsing`",
        Runtime.OLLAMA: "Make the Modelfile's `TEMPLATE` write `.ToolCalls` as the model does",
        Runtime.VLLM: "Pass `--enable-auto-tool-choice`, and this model's `--tool-call-parser`",
        None: "Choose the server's parser for this model's format",
    },
    Fault.CACHE: {
        Runtime.LLAMA_SERVER: "Start it without `--cache-reuse`, or else with `--no-cache-prompt`",
        Runtime.VLLM: "Try `--no-enable-prefix-caching`, and `--max-num-seqs 1`",
        None: "Turn off its prompt cache and its batching, to see which is at fault",
    },
}
_OTHERWISE = {
    Fault.DEFAULT_SYSTEM: Fault.TEMPLATE,
    Fault.PREFILL: Fault.TEMPLATE,
    Fault.ADDS_BOS: Fault.TOKENIZER,
}


def cure(fault: Fault, runtime: Runtime, key: str = "", value: object = "") -> str:
    cures = _CURES[fault]
    if (text := cures.get(runtime, cures.get(None))) is None:
        return cure(_OTHERWISE[fault], runtime)
    return text.format(key=key, value=value) + "."
