"""The programs and models under test. $INGLE is the binary, and llama.cpp's tools are on the PATH."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

# The tests of GPUs name their own.
os.environ["INGLE_DEVICE"] = "cpu"
# Neither the models of an Ollama on this machine nor its library play a part.
os.environ |= {"OLLAMA_MODELS": os.devnull, "HF_ASSETS_CACHE": os.devnull, "INGLE_OLLAMA_LIBRARY": "http://127.0.0.1:1"}
INGLE = Path(os.environ["INGLE"])
DATA = Path(os.environ["INGLE_TEST_DATA"])
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def run(*command: object) -> bytes:
    """The stdout of a command that must succeed. Its stderr is left to pytest, which shows it on a failure."""
    words = [str(word) for word in command]
    return subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True, timeout=600).stdout


def ingle(*arguments: object) -> str:
    return run(INGLE, *arguments).decode()


def software_gpu() -> str:
    """The name of a GPU that runs on the CPU, such as lavapipe."""
    names = [line.split(":")[0] for line in ingle("devices").splitlines() if "software" in line]
    assert names, "There is no software device. On Debian, install mesa-vulkan-drivers."
    return names[0]


def our_logits(model: Path, tokens: list[int]) -> NDArray[np.float32]:
    return np.frombuffer(run(INGLE.parent / "examples/logits", model, *tokens), "<f4").reshape(len(tokens), -1)


def greedy_texts(model: Path, prompt: str, tokens: int) -> tuple[str, str]:
    """How ingle and llama.cpp continue `prompt`, given the same flags."""
    flags = ["-m", model, "-p", prompt, "-n", tokens, "-c", 256, "--temp", 0, "-no-cnv", "--no-display-prompt"]
    # llama.cpp adds two line feeds of its own.
    return ingle("complete", *flags), run("llama-completion", *flags, "--no-warmup").decode().removesuffix("\n\n")


@functools.cache
def download(repo: str) -> Path:
    """A repo's safetensors folder."""
    return Path(snapshot_download(repo, allow_patterns=["*.json", "model*.safetensors"], ignore_patterns=["*/*"]))
