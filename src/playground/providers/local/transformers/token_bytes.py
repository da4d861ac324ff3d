"""The bytes of each token of a Hugging Face tokenizer, which itself only decodes to text."""

import re
from typing import Any

_BYTE_FALLBACK = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE spells a visible byte as itself, and the others from U+0100 upwards."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(b): b for b in visible} | {chr(0x100 + at): b for at, b in enumerate(hidden)}


_BYTE_LEVEL = _byte_level_alphabet()


class TokenBytes:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Decoded alone, a token can lose its leading space. After another, it keeps it.
        self._anchor: list[int] = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(self._decode(self._anchor))
        self._known: dict[tuple[int, bool], bytes] = {}

    def piece(self, token: int, opening: bool) -> bytes:
        if (token, opening) not in self._known:
            self._known[token, opening] = self._work_out(token, opening)
        return self._known[token, opening]

    def _work_out(self, token: int, opening: bool) -> bytes:
        spelling = self._tokenizer.convert_ids_to_tokens(token)
        if spelling is None:  # models pad their vocabulary beyond the tokenizer's
            return b""
        if opening:
            text = self._decode([token])
        else:
            text = self._decode([*self._anchor, token])[self._anchor_length :]
        if "\ufffd" in text:
            if byte := _BYTE_FALLBACK.fullmatch(spelling):
                return bytes.fromhex(byte[1])
            if all(character in _BYTE_LEVEL for character in spelling):
                return bytes(_BYTE_LEVEL[character] for character in spelling)
        return text.encode()

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))
