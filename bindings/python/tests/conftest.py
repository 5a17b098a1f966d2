"""The tiny models that `check` writes beside the tests. In all of them, a byte's token is its value."""

from collections.abc import Iterator
from pathlib import Path

import pytest

import ingle

MODELS = Path(__file__).parents[1] / "models"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def greeter() -> Iterator[ingle.Model]:
    """After a line's end, it says `Hi, Zoë!`."""
    with ingle.Model(MODELS / "greeter.gguf", threads=1, context=256) as model:
        yield model


@pytest.fixture(scope="session")
def endless() -> Iterator[ingle.Model]:
    """It writes noise, and has a context too long to fill."""
    with ingle.Model(MODELS / "endless.gguf", threads=1) as model:
        yield model


@pytest.fixture(scope="session")
def embedder() -> Iterator[ingle.Model]:
    with ingle.Model(MODELS / "embedder.gguf", threads=1) as model:
        yield model


@pytest.fixture(scope="session")
def whisper() -> Iterator[ingle.Transcriber]:
    """It transcribes any sound as `Hi!`."""
    with ingle.Transcriber(MODELS / "whisper.gguf", threads=1) as transcriber:
        yield transcriber
