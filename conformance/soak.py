"""Soaks a server with too few pages, on Linux: INGLE=target/release/ingle python conformance/soak.py MODEL [SECONDS]

It fails on a 5xx, an error within a stream, a changed seeded reply, a hang, or growth in memory.
"""

import json
import random
import re
import statistics
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from calls import call, receive, send, working
from serving import serve_process

CLIENTS, CONTEXT, HANG_SECONDS, GROWTH_MB = 10, 256, 120, 4
WORDS = ("river", "lamp", "seven", "walks", "é", "雪", "🙂", "<|im_end|>", "\n", "blue")
JUNK: list[object] = [None, True, -1, 0, 2**64, 1e39, -0.5]
JUNK += ["", "x", "\ud800", [], [[]], [-1], [10**9], {}, {"9999999": 1}, [{}]]
FIELDS = (
    "model prompt messages input n stop seed temperature top_k top_p min_p logit_bias logprobs top_logprobs n_probs "
    "grammar json_schema response_format tools tool_choice samplers mirostat dry_base dry_multiplier stream echo system"
)
CANARY = {"prompt": "The river", "max_tokens": 12, "seed": 7, "logprobs": 2}


def request(dice: random.Random) -> tuple[str, dict[str, Any]]:
    """A well-formed request to some route. A few have a prompt that is too long."""
    text = " ".join(dice.choices(WORDS, k=dice.choice([1, 3, 3, 8, 8, 30, 400])))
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
    return path, {"model": "any", "max_tokens": limit, "stream": dice.random() < 0.5, **body}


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
    changed = kind == "seeded" and status != 429 and answer.json()["choices"] != canary
    if status >= 500 or failed_midway or unexplained or changed:
        raise RuntimeError(f"{kind}: {path} {data[:1000]!r} gave {status} {text[-500:]}")
    if status == 429:
        time.sleep(int(answer.headers["Retry-After"]))
    return f"{kind} {status}"


def resident_mb(process: int) -> float:
    return int(Path(f"/proc/{process}/status").read_text().split("VmRSS:")[1].split()[0]) / 1e3


def main(model: str, seconds: int = 600) -> None:
    outcomes: list[str] = []
    failures: list[str] = []
    # A sample for each second. Counting these, and not the clock, leaves out any time for which the run is suspended.
    memory: list[float] = []
    began = [0] * CLIENTS

    def client(number: int) -> None:
        dice = random.Random(number)
        while len(memory) < seconds:
            began[number] = len(memory)
            try:
                outcomes.append(act(url, dice, canary))
            except Exception as error:
                failures.append(repr(error))
                print(failures[-1], flush=True)
                time.sleep(1)

    with serve_process(model, "-t", 1, "-c", CONTEXT, "-np", 4, "--max-queue", 8) as (url, process):
        canary = call(url, "/v1/completions", CANARY).json()["choices"]
        clients = [threading.Thread(target=client, args=[number], daemon=True) for number in range(CLIENTS)]
        for thread in clients:
            thread.start()
        longest = 0
        while waits := [len(memory) - began[number] for number in range(CLIENTS) if clients[number].is_alive()]:
            if (longest := max(longest, *waits)) > HANG_SECONDS:
                sys.exit(f"A request has hung for {longest} s.")
            time.sleep(1)
            memory.append(resident_mb(process.pid))
        time.sleep(2)
        if working(url) != (0, 0):
            failures.append("Work is left though every client has gone.")
        process.terminate()
        if process.wait():
            failures.append(f"The server ended with status {process.returncode}.")

    tenths = [statistics.median(memory[part * seconds // 10 : (part + 1) * seconds // 10]) for part in range(10)]
    print(f"{len(outcomes)} requests in {seconds} s, the slowest {longest} s:", dict(sorted(Counter(outcomes).items())))
    print("Resident MB in each tenth:", *(f"{size:.1f}" for size in tenths))
    if tenths[-1] - tenths[2] > GROWTH_MB:
        failures.append("Memory has grown.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], *map(int, sys.argv[2:]))
