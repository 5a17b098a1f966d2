"""ingle and llama.cpp run each other's files."""

from pathlib import Path

import pytest

from programs import SMOL, greedy_texts, ingle, run

QUESTION = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize("prompt", ["The three primary colours are", "def fibonacci(n):\n"])
def test_greedy_text_on_an_f16_file_equals_llama_cpps(smol_f16: Path, prompt: str) -> None:
    ours, theirs = greedy_texts(smol_f16, prompt, 32)
    assert len(ours) > 32
    assert ours == theirs


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"])
def test_a_file_from_llama_quantize_answers(smol_f16: Path, kind: str, tmp_path: Path) -> None:
    file = tmp_path / f"{kind}.gguf"
    run("llama-quantize", smol_f16, file, kind)
    assert "Paris" in ingle("chat", file, "-p", "What is the capital of France?", "--temp", 0, "-n", 16)
    file.unlink()


def test_llama_cpp_runs_the_file_that_a_hub_name_becomes(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    # An empty cache, so that this build does the download and the conversion.
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    ours, theirs = greedy_texts(Path(ingle("pull", SMOL).removesuffix("\n")), QUESTION, 7)
    assert ours == theirs == "The capital of France is Paris."
