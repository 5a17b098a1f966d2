"""Files that several tests share."""

import os
from pathlib import Path

import pytest

from programs import SMOL, download, ingle


@pytest.fixture(scope="session")
def smol_f16(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """SmolLM2-135M as an F16 file. $INGLE_TEST_F16 may name one that llama.cpp's converter wrote."""
    if given := os.environ.get("INGLE_TEST_F16"):
        return Path(given)
    file = tmp_path_factory.mktemp("converted") / "smol-F16.gguf"
    ingle("convert", download(SMOL), "--outfile", file, "--outtype", "f16")
    return file
