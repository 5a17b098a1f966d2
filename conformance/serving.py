"""Runs `ingle serve` on a free loopback port. $INGLE is the binary."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def serve_process(
    *arguments: object, env: Mapping[str, str] | None = None
) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """A server's base URL and its process. `env` is added to the environment. Its stderr is passed on."""
    command = [os.environ["INGLE"], "serve", "--port", "0", *map(str, arguments)]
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
            log = threading.Thread(target=lambda: [sys.stderr.write(line) for line in run.stderr or []])
            log.start()
            try:
                yield found[0], run
            finally:
                run.kill()
                log.join()
        finally:
            run.kill()


@contextlib.contextmanager
def serve(*arguments: object, env: Mapping[str, str] | None = None) -> Iterator[str]:
    """The base URL, without `/v1`, of a server with this model and these flags."""
    with serve_process(*arguments, env=env) as (url, _):
        yield url
