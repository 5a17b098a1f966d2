"""A model that generates, embeds or ranks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from ingle import _native
from ingle._closing import Closing
from ingle._files import Watcher, fetch
from ingle._options import ChatOptions, LoadOptions, Path, ReplyOptions
from ingle._reply import Reply
from ingle._streams import receive
from ingle._tokenizer import Tokenizer
from ingle._values import as_json, as_texts


class Model(Closing):
    """A model in memory. Threads' requests are batched together, and each gets the result that it would get alone."""

    tokenizer: Tokenizer
    context_size: int
    """How many tokens the context holds."""
    embedding_size: int
    """The elements in a vector."""
    pooling: str
    """How a text's tokens become one vector: `mean`, `cls`, `last`, `rank` or `none`."""
    is_encoder: bool
    """Whether the model only embeds or ranks, and cannot generate."""
    sees: bool
    """Whether this is a vision model, which takes images."""
    chat_template: str | None
    """The Jinja source of the chat template, unless that is invalid."""

    def __init__(self, name: Path, *, progress: Watcher | None = None, **options: Unpack[LoadOptions]) -> None:
        """Loads a GGUF file, a safetensors folder, or a Hugging Face repo as `owner/name[:QUANT]`.

        A repo is downloaded unless it is in the cache, which `progress` may watch.
        """
        settings = as_json(options)
        fetch(name, settings, progress)
        self._native = _native.Model(name, settings)
        self.tokenizer = Tokenizer.__new__(Tokenizer)._adopt(self._native.tokenizer())
        vars(self).update(json.loads(self._native.facts()))

    def chat(self, messages: str | Sequence[Mapping[str, object]], **options: Unpack[ChatOptions]) -> Reply:
        """Starts the assistant's next turn. A string stands for one message from the user.

        A message has a `role` and `content`, and may have `images` (paths, or the bytes of files), `reasoning`,
        `tool_calls` and a `tool_call_id`. Its content is a text, or a list of texts and `{"image": bytes}`.
        """
        return Reply(self._native.chat(as_json(messages, "messages"), as_json(options)))

    def complete(
        self, prompt: str | Sequence[int] | NDArray[np.integer[Any]], **options: Unpack[ReplyOptions]
    ) -> Reply:
        """Starts to continue a text or its tokens. The name of a control token in a text is read as that token."""
        return Reply(self._native.complete(as_json(prompt, "prompt"), as_json(options)))

    def embed(
        self, texts: str | Iterable[str], *, dimensions: int | None = None, normalize: bool = True
    ) -> NDArray[np.float32]:
        """A row for each text, or one vector for a string.

        `dimensions` keeps only that many of the first elements, and `normalize` then scales them to a length of 1.
        """
        listed = [texts] if isinstance(texts, str) else as_texts(texts, "texts")
        elements = _elements(self._native.embed(listed, as_json({"dimensions": dimensions, "normalize": normalize})))
        return elements if isinstance(texts, str) else elements.reshape(len(listed), dimensions or self.embedding_size)

    def rerank(self, query: str, documents: Iterable[str]) -> NDArray[np.float32]:
        """How well each document answers the query, as a reranking model's logit: the higher, the better."""
        return _elements(self._native.rerank(query, as_texts(documents, "documents")))

    def close(self) -> None:
        """Refuses further requests. The memory is freed once the replies that have started are over."""
        self._native.close()


def _elements(stream: _native.Stream) -> NDArray[np.float32]:
    elements = bytearray()
    with closing(stream):
        while event := receive(stream):
            elements += event[2]
    return np.frombuffer(elements, np.float32)
