"""The bytes of each token of a Hugging Face tokenizer, which itself only decodes to text."""

from typing import Any

from playground.providers.tokens import vocabulary_bytes


class TokenBytes:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Decoded alone, a token can lose its leading space. After another, it keeps it.
        self._anchor: list[int] = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(self._decode(self._anchor))
        self._known: dict[tuple[int, bool], bytes] = {}
        added = tokenizer.added_tokens_decoder.items()
        self.special_ids = {*tokenizer.all_special_ids, *(i for i, each in added if each.special)}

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
        # Part of a character decodes to U+FFFD, so only its spelling tells its bytes.
        return vocabulary_bytes(spelling) if "\ufffd" in text else text.encode()

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))
