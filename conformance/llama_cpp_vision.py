"""A slow check, which pytest runs only if it is named: llama.cpp reads a sign with the files that ingle converts."""

from pathlib import Path

from programs import ingle, run
from smolvlm import QUESTION, draw_sign, link_model


def test_llama_cpp_reads_the_sign_with_converted_files(tmp_path: Path) -> None:
    model, sign = link_model(tmp_path / "model"), draw_sign(tmp_path / "sign.png")
    text, projector = tmp_path / "text.gguf", tmp_path / "mmproj.gguf"
    ingle("convert", model, "--outtype", "q8_0", "-o", text)
    ingle("convert", model, "--outtype", "q8_0", "-o", projector, "--mmproj")
    flags = ["--image", sign, "-p", QUESTION, "--temp", 0, "-n", 16, "-c", 2048, "--no-warmup", "-fa", "off"]
    assert b"road closed" in run("llama-mtmd-cli", "-m", text, "--mmproj", projector, *flags).lower()
