"""Runs Ollama itself, which is on the PATH, with a home and a store of its own."""

import contextlib
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from calls import wait_until


def command_line(url: str, home: Path, *arguments: object) -> str:
    """The stdout of Ollama's client, which must succeed against the server at `url`."""
    environment = {"HOME": str(home), "OLLAMA_HOST": url, "PATH": os.environ["PATH"]}
    words = ["ollama", *map(str, arguments)]
    done = subprocess.run(words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass
class Ollama:
    url: str
    home: Path

    @property
    def store(self) -> Path:
        return self.home / ".ollama/models"

    def create(self, name: str, modelfile: str) -> Path:
        """Makes a model of a Modelfile, and gives its GGUF file."""
        (self.home / "Modelfile").write_text(modelfile)
        command_line(self.url, self.home, "create", name, "--file", self.home / "Modelfile")
        model, _, tag = name.partition(":")
        manifest = self.store / "manifests/registry.ollama.ai/library" / model / (tag or "latest")
        [digest] = [
            it["digest"] for it in json.loads(manifest.read_bytes())["layers"] if it["mediaType"].endswith(".model")
        ]
        return self.store / "blobs" / str(digest).replace(":", "-")


@contextlib.contextmanager
def running(home: Path) -> Iterator[Ollama]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    environment = {"HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "PATH": os.environ["PATH"]}
    log = home / "ollama.log"
    with (
        log.open("w") as file,
        subprocess.Popen(["ollama", "serve"], env=environment, stdout=file, stderr=file) as server,
    ):
        try:
            wait_until(lambda: "Listening on" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield Ollama(url, home)
        finally:
            server.terminate()
