"""Soaks a server under a limit on its address space, on Linux, with ordinary, malformed and burdensome requests.

It fails on a 5xx or a 429, an error within a stream, a changed seeded reply, a hang, an abort, or growth in memory.
"""

import argparse
import functools
import itertools
import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from burdens import CONTEXT, DOUBLING, MODEL, Burdens, unread_reply
from calls import call, metrics, receive, send, wait_until, working
from serving import publish, serve, serve_process

CLIENTS, HANG_SECONDS, GROWTH_MB = 4, 300, 32
WORDS = ("river", "lamp", "seven", "walks", "é", "雪", "🙂", "<|im_end|>", "\n", "blue")
JUNK: list[object] = [None, True, -1, 0, 2**64, 1e39, -0.5]
JUNK += ["", "x", "\ud800", [], [[]], [-1], [10**9], {}, {"9999999": 1}, [{}]]
FIELDS = (
    "model prompt messages input n stop seed temperature top_k top_p min_p logit_bias logprobs top_logprobs n_probs "
    "grammar json_schema response_format tools tool_choice samplers mirostat dry_base dry_multiplier stream echo system"
)
CANARY = {"model": MODEL, "prompt": "The river", "max_tokens": 12, "seed": 7, "logprobs": 2}


def request(dice: random.Random) -> tuple[str, dict[str, Any]]:
    """A well-formed request to some route. A few have a prompt that is too long."""
    text = " ".join(dice.choices(WORDS, k=dice.choice([1, 3, 3, 8, 8, 30, 100, 3000])))
    chat, limit = [{"role": "user", "content": text}], dice.choice([1, 4, 16, 48])
    tools = [{"name": "look", "input_schema": {"type": "object", "properties": {"far": {"type": "boolean"}}}}]
    requests: list[tuple[str, dict[str, Any]]] = [
        ("/v1/chat/completions", {"messages": chat, "n": dice.choice([1, 1, 6]), "stop": ["."]}),
        ("/v1/chat/completions", {"messages": chat, "response_format": {"type": "json_object"}}),
        ("/v1/completions", {"prompt": text, "echo": True, "logprobs": 2}),
        ("/v1/responses", {"input": text, "max_output_tokens": limit}),
        ("/v1/messages", {"messages": chat}),
        ("/v1/messages", {"messages": chat, "tools": tools, "tool_choice": {"type": "any"}}),
        ("/completion", {"prompt": text, "grammar": "root ::= [a-z ]+"}),
        ("/tokenize", {"content": text}),
        ("/v1/embeddings", {"input": text}),
    ]
    path, body = dice.choice(requests)
    return path, {"model": MODEL, "max_tokens": limit, "stream": dice.random() < 0.5, **body}


def act(url: str, dice: random.Random, canary: object) -> str:
    """Does one thing, and says what came of it. A failure is an exception."""
    kind = dice.choices(["whole", "cancelled", "bad field", "bad JSON", "seeded"], [4, 3, 4, 1, 1])[0]
    path, body = ("/v1/completions", CANARY) if kind == "seeded" else request(dice)
    if kind == "bad field":
        body[dice.choice(FIELDS.split())] = dice.choice(JUNK)
    data = json.dumps(body).encode()
    if kind == "bad JSON":
        data = dice.choice([data[: dice.randrange(len(data))], b"[" * 100_000, dice.randbytes(200)])
    connection = send(url, path, data)
    if kind == "cancelled":
        time.sleep(dice.uniform(0, 2))
        connection.close()
        return kind
    status, _, text = answer = receive(connection)
    failed_midway = status == 200 and re.search(r'^(event: (error|response\.failed)|data: \{"error")', text, re.M)
    unexplained = status != 200 and not answer.json()["error"]["message"]
    changed = kind == "seeded" and status == 200 and answer.json()["choices"] != canary
    if status >= 500 or status == 429 or failed_midway or unexplained or changed:
        raise RuntimeError(f"{kind}: {path} {data[:1000]!r} gave {status} {text[-500:]}")
    return f"{kind} {status}"


class Sample(NamedTuple):
    """The server's memory at one time, in MB."""

    resident: float
    cached: float
    # Its private memory outside the KV caches. A leak shows only here, as the caches shrink to make room for it.
    other: float

    @classmethod
    def take(cls, url: str, process: int) -> "Sample":
        cached = metrics(url)["ingle_memory_cached_bytes"] / 1e6
        sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{process}/status").read_text()))
        return cls(int(sizes["VmRSS"]) * 1024 / 1e6, cached, int(sizes["VmData"]) * 1024 / 1e6 - cached)


class Soak:
    """A run against one server. Its clock is the count of samples, which leaves out any time that it is suspended."""

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self.samples: list[Sample] = []
        self.outcomes: list[str] = []
        self.failures: list[str] = []
        self.began: dict[threading.Thread, int] = {}
        self.slowest = 0

    def repeat(self, action: Callable[[], str]) -> None:
        """Starts a client that does `action` until the time is up."""

        def client() -> None:
            while len(self.samples) < self.seconds:
                self.began[thread] = len(self.samples)
                try:
                    self.outcomes.append(action())
                except Exception as error:
                    self.failures.append(repr(error))
                    print(f"At {len(self.samples)} s: {error!r}", flush=True)
                time.sleep(0.5)

        thread = threading.Thread(target=client, daemon=True)
        self.began[thread] = 0
        thread.start()

    def watch(self, url: str, process: "subprocess.Popen[str]") -> None:
        """Samples the memory each second until the clients are done, and then stops the server."""
        while waits := [len(self.samples) - began for thread, began in self.began.items() if thread.is_alive()]:
            self.slowest = max(self.slowest, *waits)
            if self.slowest > HANG_SECONDS:
                raise TimeoutError(f"A client has hung for {self.slowest} s.")
            time.sleep(1)
            self.samples.append(Sample.take(url, process.pid))
        wait_until(lambda: working(url) == (0, 0))
        read = unread_reply(url)
        process.terminate()
        time.sleep(12)
        read()
        process.wait(HANG_SECONDS)

    def report(self) -> None:
        """Prints what happened. Memory has grown if its floor in the last third is above that in the second."""
        counts = dict(sorted(Counter(self.outcomes).items()))
        print(f"{len(self.outcomes)} actions in {len(self.samples)} s, the slowest {self.slowest} s: {counts}")
        if len(self.samples) < 10:
            return
        for field in Sample._fields:
            medians = [statistics.median(part) for part in self.parts(field, 10)]
            print(f"Median MB in each tenth, {field}:", *(f"{size:.0f}" for size in medians))
        print(f"Most MB resident: {max(sample.resident for sample in self.samples):.0f}")
        _, second, last = (statistics.quantiles(part, n=4)[0] for part in self.parts("other", 3))
        if last - second > GROWTH_MB:
            self.failures.append(f"Memory outside the caches has grown from {second:.0f} to {last:.0f} MB.")

    def parts(self, field: str, count: int) -> list[list[float]]:
        sizes = [getattr(sample, field) for sample in self.samples]
        return [sizes[part * len(sizes) // count : (part + 1) * len(sizes) // count] for part in range(count)]


def main(model: Path, minutes: float, limit_mb: int, folder: Path) -> None:
    with serve(model) as url:
        template = DOUBLING + call(url, "/props").json()["chat_template"]
    flags = ["-t", 1, "-c", CONTEXT, "-np", 8, "--models-max", 1, "--chat-template", template]
    flags += ["--prefix-cache-dir", folder / "prefixes", "--prefix-cache-size", 512]
    env = publish(folder / "hub", "main", model) | publish(folder / "hub", "other", model)
    revisions = itertools.count(1)
    soak = Soak(round(minutes * 60))
    with serve_process(*flags, env=env, ulimit=f"-v {limit_mb * 10**6 // 1024}") as (url, process):
        canary = call(url, "/v1/completions", CANARY).json()["choices"]
        for number in range(CLIENTS):
            soak.repeat(functools.partial(act, url, random.Random(number), canary))
        soak.repeat(Burdens(url, lambda: publish(folder / "hub", "main", model, next(revisions))).impose_next)
        try:
            soak.watch(url, process)
        except Exception as error:
            soak.failures.append(repr(error))
            time.sleep(1)
        if process.poll() != 0:
            soak.failures.append(f"The server's exit status is {process.returncode}.")
    soak.report()
    sys.exit("\n".join([f"{len(soak.failures)} failures:", *soak.failures[-20:]]) if soak.failures else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ingle", help="the program")
    parser.add_argument("model", type=Path, help="a small chat model's GGUF file")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--limit-mb", type=int, default=2000, help="the server's address space")
    arguments = parser.parse_args()
    os.environ["INGLE"] = arguments.ingle
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.model, arguments.minutes, arguments.limit_mb, Path(scratch))
