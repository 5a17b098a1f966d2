"""Files that several tests share."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from programs import SMOL, download, ingle
from serving import serve


@pytest.fixture(scope="session")
def smol_f16(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """SmolLM2-135M as an F16 file. $INGLE_TEST_F16 may name one that llama.cpp's converter wrote."""
    if given := os.environ.get("INGLE_TEST_F16"):
        return Path(given)
    file = tmp_path_factory.mktemp("converted") / "smol-F16.gguf"
    ingle("convert", download(SMOL), "--outfile", file, "--outtype", "f16")
    return file


@pytest.fixture(scope="session")
def smol_q8(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """SmolLM2-135M as a Q8_0 file. $INGLE_TEST_Q8 may name one that is already made."""
    if given := os.environ.get("INGLE_TEST_Q8"):
        return Path(given)
    file = tmp_path_factory.mktemp("converted") / "smol-Q8_0.gguf"
    ingle("convert", download(SMOL), "--outfile", file, "--outtype", "q8_0")
    return file


@pytest.fixture(scope="session")
def server(smol_q8: Path) -> Iterator[str]:
    """The base URL of a server of that model, which it calls `smol`, with a context of 2,048 tokens."""
    with serve(smol_q8, "--alias", "smol", "-c", 2048) as url:
        yield url
