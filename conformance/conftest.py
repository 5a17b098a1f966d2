"""Files that several tests share."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from programs import SMOL, download, ingle
from serving import serve


def converted(factory: pytest.TempPathFactory, variable: str, kind: str) -> Path:
    """SmolLM2-135M as a file of that type, unless the environment variable names one."""
    if given := os.environ.get(variable):
        return Path(given)
    file = factory.mktemp("converted") / f"smol-{kind}.gguf"
    ingle("convert", download(SMOL), "--outfile", file, "--outtype", kind.lower())
    return file


@pytest.fixture(scope="session")
def smol_f16(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """$INGLE_TEST_F16 may name one that llama.cpp's converter wrote."""
    return converted(tmp_path_factory, "INGLE_TEST_F16", "F16")


@pytest.fixture(scope="session")
def smol_q8(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return converted(tmp_path_factory, "INGLE_TEST_Q8", "Q8_0")


@pytest.fixture(scope="session")
def server(smol_q8: Path) -> Iterator[str]:
    """The base URL of a server of that model, which it calls `smol`, with a context of 2,048 tokens."""
    with serve(smol_q8, "--alias", "smol", "-c", 2048) as url:
        yield url
