"""llama.cpp's server, and embeddings from it. On a busy machine llama-embedding exits before it has printed all."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager


def ask(address: str, method: str, path: str, body: str | None = None) -> bytes:
    """The answer of a server on a Unix socket, or nothing while it is not ready."""
    with socket.socket(socket.AF_UNIX) as link:
        if link.connect_ex(address):
            return b""
        connection = http.client.HTTPConnection("localhost")
        connection.sock = link
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.read() if response.status == 200 else b""


@contextmanager
def llama_server(flags: list[str]) -> Iterator[str]:
    """The socket of a server that is ready."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/llama.sock"
        command = ["llama-server", *flags, "--host", address, "--no-warmup", "-fit", "off"]
        with subprocess.Popen(command) as server:
            try:
                while server.poll() is None and not ask(address, "GET", "/health"):
                    time.sleep(0.1)
                yield address
            finally:
                server.kill()


def llama_embeddings(texts: list[str], flags: list[str]) -> list[list[float]]:
    """A pooled vector for each text, not normalized."""
    with llama_server([*flags, "--embeddings"]) as address:
        bodies = [json.dumps({"content": text, "embd_normalize": -1}) for text in texts]
        return [json.loads(ask(address, "POST", "/embedding", body))[0]["embedding"][0] for body in bodies]
