"""Runs `ingle serve` on a free loopback port. $INGLE is the binary."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path


@contextlib.contextmanager
def serve_process(
    *arguments: object, env: Mapping[str, str] | None = None, ulimit: str | None = None, log: list[str] | None = None
) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """A server's base URL and its process.

    `env` is added to the environment, and `ulimit` has that command's arguments. The server's stderr is passed on, and
    its lines after the address are added to `log`.
    """

    def pass_on(lines: Iterable[str]) -> None:
        for line in lines:
            sys.stderr.write(line)
            if log is not None:
                log.append(line)

    command = [os.environ["INGLE"], "serve", "--port", "0", *map(str, arguments)]
    if ulimit:
        command = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *command]
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment) as run:
        try:
            assert run.stderr
            for line in run.stderr:
                if found := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
                sys.stderr.write(line)
            else:
                raise RuntimeError(f"The server ended with status {run.wait()} before it listened.")
            reader = threading.Thread(target=pass_on, args=[run.stderr])
            reader.start()
            try:
                yield found[0], run
            finally:
                run.kill()
                reader.join()
        finally:
            run.kill()


@contextlib.contextmanager
def serve(*arguments: object, env: Mapping[str, str] | None = None) -> Iterator[str]:
    """The base URL, without `/v1`, of a server with this model and these flags."""
    with serve_process(*arguments, env=env) as (url, _):
        yield url


def publish(cache: Path, name: str, model: Path, revision: int = 0) -> dict[str, str]:
    """Puts a revision of the model `test/NAME` in a hub cache, as a pull does, and gives a server's variables."""
    commit = f"{revision:040}"
    repo = cache / f"models--test--{name}"
    file = repo / "snapshots" / commit / "model-Q8_0.gguf"
    file.parent.mkdir(parents=True)
    file.symlink_to(model.resolve())
    (repo / "refs").mkdir(exist_ok=True)
    (repo / "refs" / "main").write_text(commit)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
