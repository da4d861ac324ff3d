"""A sentence-transformers checkpoint, run by that library, so that its own pooling applies."""

from array import array
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer

from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ErrorKind, ModelError
from playground.core.notices import Code, Notice
from playground.providers.local.transformers import devices
from playground.providers.local.transformers.weights import explain_load_failure

_PROMPT_NAMES = {"search_query": ("query",), "search_document": ("document", "passage", "corpus")}


class SentenceEmbedder:
    def __init__(self, folder: Path, device: str, dtype: str, trust_remote_code: bool) -> None:
        device = devices.choose_device(device)
        dtype = devices.best_dtype(device, folder) if dtype == "auto" else dtype
        try:
            self._model: Any = SentenceTransformer(
                str(folder),
                device=device,
                trust_remote_code=trust_remote_code,
                model_kwargs={"dtype": getattr(torch, dtype)},
            )
        except Exception as error:
            raise explain_load_failure(error) from None

    def embed(self, request: EmbeddingRequest) -> Embedded:
        model, texts, kind = self._model, request.only_texts(), request.input_type
        names = (name for name in _PROMPT_NAMES.get(kind, (kind,)) if model.prompts.get(name))
        name = next(names, None)
        notices = (
            [Notice(Code.PARAMETER_LEFT_OUT, f"This model has no prompt for {kind}.")]
            if kind and not name
            else []
        )
        prompt = model.prompts.get(name or model.default_prompt_name) or ""
        ids = model.tokenizer([prompt + text for text in texts], verbose=False)["input_ids"]
        longest, most = max(map(len, ids)), model.max_seq_length
        if longest > most and not request.truncate:
            raise ModelError(
                ErrorKind.CONTEXT_LENGTH,
                f"it has {longest:,} tokens, and this model reads {most:,}.",
                "Split it.",
            )
        rows = model.encode(texts, prompt_name=name, truncate_dim=request.dimensions)
        tokens = sum(min(len(each), most) for each in ids)
        return Embedded([array("f", row.tolist()) for row in rows], tokens, notices)
