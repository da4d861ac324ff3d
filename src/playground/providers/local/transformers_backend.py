"""transformers models as a source of logits. The only module that imports torch."""

import inspect
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from playground.analysis.sampling import Logits
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.request import Request
from playground.providers.chat_format import opens_thought, render
from playground.providers.local.backend import Abandoned, Prompt
from playground.providers.local.token_bytes import TokenBytes

_ASSUMED_CONTEXT = 4096
_NO_LIMIT = 10**9  # tokenizers without a limit claim a huge one


class TransformersBackend:
    def __init__(
        self,
        folder: Path,
        capabilities: Capabilities,
        context_length: int | None,
        device: str,
        dtype: str,
        trust_remote_code: bool,
    ) -> None:
        self.capabilities = capabilities
        self._device = best_device() if device == "auto" else device
        dtype = best_dtype(self._device) if dtype == "auto" else dtype
        self.placement = f"{self._device}, {dtype}"
        self._tokenizer, self._model = _load(folder, self._device, dtype, trust_remote_code)
        self.piece = TokenBytes(self._tokenizer).piece

        claimed = self._tokenizer.model_max_length
        self.context_length = context_length or (
            claimed if claimed < _NO_LIMIT else _ASSUMED_CONTEXT
        )
        self.chunk_size = 128 if self._device == "cpu" else 2048
        ends = self._model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        self.end_ids: Collection[int] = {end for end in ends if end is not None}

        self._all_threads = torch.get_num_threads()
        accepted = inspect.signature(self._model.forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        # Custom model code may still use the older name.
        self._cache_name = "past_key_values" if "past_key_values" in accepted else "cache"
        self._abandoned: Callable[[], bool] = lambda: False
        for module in self._model.modules():
            if isinstance(module, torch.nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(self._stop_if_abandoned)

    def encode(self, request: Request) -> Prompt:
        has_template = self._tokenizer.chat_template is not None
        text, templated, notices = render(request, self._template if has_template else None)
        if self._model.config.is_encoder_decoder:
            ids = [*self._decoder_start(), *self._tokenize(request.prefill, special=False)]
            return Prompt(ids, not request.prefill, self._tokenize(text, not templated), notices)
        ids = self._tokenize(text + request.prefill, special=not templated)
        if not ids:
            raise ModelError(ErrorKind.INVALID_REQUEST, "The prompt has no tokens. Type some text.")
        thinking = templated and opens_thought(text + request.prefill)
        return Prompt(ids, templated and not request.prefill, (), notices, thinking)

    def open(self, prompt: Prompt, abandoned: Callable[[], bool]) -> "TransformersContext":
        return TransformersContext(self, prompt.encoder_ids, abandoned)

    def share_cores(self, busy_workers: int) -> None:
        threads = max(1, self._all_threads // busy_workers)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    @torch.inference_mode()
    def forward(self, ids: Sequence[int], context: "TransformersContext") -> Logits:
        self._abandoned = context.abandoned
        inputs: dict[str, Any] = {self._cache_name: context.cache, **self._last_only}
        try:
            if context.encoder_ids:
                if context.encoded is None:
                    context.encoded = self._model.get_encoder()(self._tensor(context.encoder_ids))
                inputs |= {"encoder_outputs": context.encoded}
            name = "decoder_input_ids" if context.encoder_ids else "input_ids"
            output = self._model(**{name: self._tensor(ids)}, **inputs, use_cache=True)
        except torch.OutOfMemoryError:
            raise _out_of_memory(self._device) from None
        context.cache = output.get("cache")
        logits: Logits = output.logits[0, -1].float().cpu().numpy()
        return logits

    def _tensor(self, ids: Sequence[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self._device)

    def _stop_if_abandoned(self, *_: object) -> None:
        """Runs before each layer, since reading a long prompt is one step of many seconds."""
        if self._abandoned():
            raise Abandoned

    def _template(self, messages: list[dict[str, str]], **variables: object) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False, **variables
            )
        )

    def _tokenize(self, text: str, special: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def _decoder_start(self) -> list[int]:
        generation = self._model.generation_config
        start = generation.decoder_start_token_id
        ids = [generation.bos_token_id if start is None else start, generation.forced_bos_token_id]
        return [token for token in ids if token is not None]


class TransformersContext:
    def __init__(
        self,
        backend: TransformersBackend,
        encoder_ids: Sequence[int],
        abandoned: Callable[[], bool],
    ) -> None:
        self._backend = backend
        self._read: list[int] = []
        self.encoder_ids = encoder_ids
        self.abandoned = abandoned
        self.encoded: Any = None
        self.cache: Any = None

    def feed(self, ids: Sequence[int]) -> Logits:
        self._read += ids
        # A model that keeps no cache has to read everything again.
        return self._backend.forward(self._read if self.cache is None else ids, self)

    def close(self) -> None:
        self.cache = self.encoded = None


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def best_dtype(device: str) -> str:
    if device == "cpu":
        # On most CPUs half precision reads a prompt several times slower, and it blurs logprobs.
        return "float32"
    if device.startswith("cuda") and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float16"
    return "bfloat16"


def _load(folder: Path, device: str, dtype: str, trust_remote_code: bool) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    options = {"trust_remote_code": trust_remote_code}
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f'torch cannot use the device "{device}" here. Set device = "auto" for this provider.',
        ) from None
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
        model, report = _auto_class(config).from_pretrained(
            folder, config=config, dtype=getattr(torch, dtype), output_loading_info=True, **options
        )
        model = model.to(device).eval()
    except torch.OutOfMemoryError:
        raise _out_of_memory(device) from None
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(ErrorKind.LOCAL_MODEL, _explain_load_failure(error)) from None
    if missing := sorted(report["missing_keys"]):
        # transformers fills the gaps with random weights, whose probabilities would mean nothing.
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"The checkpoint lacks weights that generating needs, such as {missing[0]}. "
            "Choose a model that was trained to write text.",
        )
    return tokenizer, model


def _auto_class(config: Any) -> Any:
    architecture = (config.architectures or [""])[0]
    if architecture.endswith("ForMaskedLM"):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"This is a {architecture}, which fills gaps and cannot write. "
            "Choose a causal or an encoder-decoder model.",
        )
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _explain_load_failure(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return (
            "This model needs to run Python code of its own. If you trust its author, set "
            "trust_remote_code = true for its provider in the config."
        )
    reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return f"transformers could not load this model: {reason}."


def _out_of_memory(device: str) -> ModelError:
    return ModelError(
        ErrorKind.LOCAL_MODEL,
        f"{device} ran out of memory. Close other models' panes, or choose a smaller model.",
    )
