"""Runs the real coding agents, set up as docs/clients.md says, beside a server in a network that has only loopback.

The agents' programs are on the PATH.
"""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from calls import wait_until
from scripted import Step, write_model

MANUAL = (Path(__file__).parent.parent / "docs/clients.md").read_text()
PROXY_PORT = 3128


def write_settings(home: Path) -> dict[str, str]:
    """Writes the manual's files, and gives the variables that it exports."""
    for name, text in re.findall(r"Put this in `~/(.+?)`.*?```\w+\n(.*?)```", MANUAL, re.DOTALL):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    [exports] = re.findall(r"^export (.+)$", MANUAL, re.MULTILINE)
    return dict(word.split("=") for word in exports.split())


@dataclass
class Workplace:
    """A scratch home and project, and the way into the server's network."""

    home: Path
    project: Path
    enter: list[str]
    environment: dict[str, str]

    def run(self, *command: object, status: int = 0) -> str:
        """The stdout of an agent that must end with this status."""
        words = [*self.enter, *map(str, command)]
        done = subprocess.run(
            words, cwd=self.project, env=self.environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=300
        )
        assert done.returncode == status, done.stdout.decode()
        return done.stdout.decode()


@contextlib.contextmanager
def started(command: Sequence[object], log: Path, ready: str) -> Iterator[int]:
    """The id of a process that has written `ready` to its log."""
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        wait_until(lambda: ready in log.read_text() or process.poll() is not None)
        assert process.poll() is None
        yield process.pid
    finally:
        process.kill()
        process.wait()
        sys.stderr.write(log.read_text())


@contextlib.contextmanager
def workplace(folder: Path, script: Sequence[Step], context: int = 65536) -> Iterator[Workplace]:
    """Serves a scripted model at the manual's address. Afterwards, checks that no agent asked for any other host."""
    home, project, scratch, empty = (folder / name for name in ["home", "project", "scratch", "empty"])
    for made in [home, project, scratch, empty]:
        made.mkdir()
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    environment = {"HOME": str(home), "TMPDIR": str(scratch), "PATH": os.environ["PATH"], "PWD": str(project)}
    environment |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1", **write_settings(home)}

    isolate = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'PATH=$PATH:/sbin ip link set lo up && exec "$@"',
        "-",
    ]
    serve = [os.environ["INGLE"], "serve", write_model(folder / "model", script), "--alias", "local", "-c", context]
    with started([*isolate, *serve, "--threads", 1], folder / "server.log", "http://127.0.0.1:8080") as server:
        enter = ["nsenter", "--target", str(server), "--user", "--net", "--preserve-credentials"]
        # As a proxy, a server of no files logs each request and refuses it.
        refuse = [sys.executable, "-u", "-m", "http.server", PROXY_PORT, "--bind", "127.0.0.1", "--directory", empty]
        with started([*enter, *refuse], folder / "proxy.log", "Serving HTTP"):
            yield Workplace(home, project, enter, environment)
    requests = (folder / "proxy.log").read_text().splitlines()[1:]
    assert not requests, f"An agent asked for another host: {requests}"
