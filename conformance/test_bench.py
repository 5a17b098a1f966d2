"""llama.cpp loads the random models that `bench` saves."""

import json
from pathlib import Path

import pytest

from programs import ingle, run


@pytest.mark.parametrize(("shape", "kind"), [("smollm2-135m", "Q4_K_M"), ("granite-3.1-1b-a400m", "Q2_K")])
def test_llama_bench_runs_a_saved_shape(shape: str, kind: str, tmp_path: Path) -> None:
    file = tmp_path / "random.gguf"
    assert ingle("bench", "--shape", shape, "--type", kind, "--save", file, "-p", 0, "-n", 0) == ""
    [row] = json.loads(run("llama-bench", "-m", file, "-p", 0, "-n", 1, "-r", 1, "-t", 1, "-o", "json"))
    assert row["model_n_params"] == {"smollm2-135m": 134_515_008, "granite-3.1-1b-a400m": 1_334_628_352}[shape]
    assert kind.removesuffix("_M") in row["model_type"]
    file.unlink()
