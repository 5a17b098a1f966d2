"""Text to tokens and back."""

import json
from collections.abc import Iterable
from typing import SupportsIndex

from typing_extensions import Self

from ingle import _native
from ingle._options import Path
from ingle._values import Binary, as_integer, as_json


class Tokenizer:
    """A model's tokenizer. It holds none of the weights, so there is nothing to close."""

    vocabulary_size: int
    bos: int | None
    """The BOS token, which opens a text."""
    eos: int | None
    """The EOS token, which ends a text."""

    def __init__(self, name: Path) -> None:
        """Loads only the tokenizer of a GGUF file, a safetensors folder or a repo."""
        self._adopt(_native.Tokenizer(name))

    def _adopt(self, native: _native.Tokenizer) -> Self:
        self._native = native
        facts = json.loads(native.facts())
        self.vocabulary_size = facts["vocabulary_size"]
        self.bos = facts["bos"]
        self.eos = facts["eos"]
        return self

    def encode(self, text: str, *, add_special: bool = True, parse_special: bool = False) -> list[int]:
        """The tokens of a text. `add_special` adds those that the model expects around it, such as BOS.

        `parse_special` reads the name of a control token as that token, and not as text.
        """
        return self._native.encode(text, as_json({"add_special": add_special, "parse_special": parse_special}))

    def decode(self, tokens: Iterable[SupportsIndex]) -> str:
        """The text that the tokens stand for."""
        if isinstance(tokens, str | Binary):
            raise TypeError(f'"tokens" is of type {type(tokens).__name__}, but must be a list of integers.')
        return self._native.decode([as_integer(token, "tokens") for token in tokens])

    def piece(self, token: SupportsIndex) -> bytes:
        """The bytes of one token, which need not be whole characters."""
        return self._native.piece(as_integer(token, "token"))
