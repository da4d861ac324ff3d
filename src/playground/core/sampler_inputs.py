"""The inputs of a local model's sampler at one token, apart from its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class SamplerInputs:
    logits: bytes = b""
    """The raw logits, as float32."""
    prompt_ids: Sequence[int] = ()
    reply_ids: Sequence[int] = ()
    pieces: Mapping[int, bytes] = field(default_factory=dict)
    """The bytes of each token of the prompt and the reply."""
    suppressed: Sequence[int] = ()
    """The tokens that the model's generation config forbids here."""
    spellings: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The tokens of each text of the request's `bias_text`, as it is and after a space."""
    allowed: bytes | None = None
    """A byte for each token: 1 unless a schema or the tool choice rules it out. None if neither."""
