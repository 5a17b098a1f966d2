"""The server's load benchmark: INGLE=target/release/ingle python conformance/load.py MODEL [FLAGS]"""

import json
import os
import random
import re
import select
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from calls import call, events, send
from serving import serve

CLIENTS, STREAMS, PROMPT, REPLY, LONG_PROMPT, ROUNDS = 8, 2, 16, 64, 2000, 5


def tokens(count: int) -> list[int]:
    """A prompt that is in no cache."""
    return [random.randrange(300, 30_000) for _ in range(count)]


def arrivals(url: str, prompt: list[int], count: int, times: list[float], is_over: Callable[[], bool] = bool) -> None:
    """Streams a completion with the default samplers, and notes when each piece of text comes."""
    for event in events(url, "/v1/completions", {"prompt": prompt, "max_tokens": count, "ignore_eos": True}):
        if event["choices"] and event["choices"][0]["text"]:
            times.append(time.perf_counter())
        if is_over():
            return


def bench_rate(model: str, flags: list[str]) -> float:
    test = ["-p", 0, "-n", REPLY, "-d", PROMPT, "-npl", CLIENTS, "-r", 1, "-o", "json", "--no-ceilings"]
    done = subprocess.run(
        [os.environ["INGLE"], "bench", model, *map(str, test), *flags], capture_output=True, check=True
    )
    return float(json.loads(done.stdout)[0]["avg_ts"])


def served_rate(url: str) -> float:
    """Tokens a second in all. `bench` leaves the prompts' time out, so the prompts are put in the cache first.

    One thread reads all the streams, and parses them afterwards, since it takes its time from the server's cores.
    """
    prompts = [tokens(PROMPT + 1) for _ in range(CLIENTS)]
    call(url, "/v1/completions", {"prompt": prompts, "max_tokens": 1})
    body = {"max_tokens": REPLY, "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    start = time.perf_counter()
    connections = [send(url, "/v1/completions", {**body, "prompt": one}, {"Connection": "close"}) for one in prompts]
    unfinished, received = [connection.sock for connection in connections], bytearray()
    while unfinished:
        for ready in select.select(unfinished, [], [])[0]:
            received += (more := ready.recv(1 << 16))
            if not more:
                unfinished.remove(ready)
    seconds = time.perf_counter() - start
    return sum(map(int, re.findall(rb'"completion_tokens":(\d+)', received))) / seconds


def first_token_seconds(url: str, prompt: list[int]) -> float:
    start = time.perf_counter()
    arrivals(url, prompt, 1, [])
    return time.perf_counter() - start


def report_pause(url: str) -> None:
    """The longest gap in any stream while a long prompt is computed, against their median gap before."""
    streams: list[list[float]] = [[] for _ in range(STREAMS)]
    over = threading.Event()
    with ThreadPoolExecutor(STREAMS) as pool:
        runs = [pool.submit(arrivals, url, tokens(PROMPT), 4000, times, over.is_set) for times in streams]
        while min(map(len, streams)) < 40 and not any(run.done() for run in runs):
            time.sleep(0.05)
        start, seconds = time.perf_counter(), first_token_seconds(url, tokens(LONG_PROMPT))
        over.set()
        for run in runs:
            run.result()
    gaps = [(after, after - before) for times in streams for before, after in pairwise(times)]
    usual = statistics.median(gap for end, gap in gaps if end < start)
    longest = max(gap for end, gap in gaps if end >= start)
    print(
        f"{STREAMS} streams beside a {LONG_PROMPT}-token prompt ({seconds:.1f} s): usual step {usual * 1e3:.1f} ms, "
        f"longest pause {longest * 1e3:.1f} ms, or {longest / usual:.1f} steps"
    )


def main(model: str, *flags: str) -> None:
    random.seed(1)
    # Draft tokens would flatter the rate, and blur what a step is.
    with serve(model, "--spec-type", "none", *flags) as url:
        rounds = [(bench_rate(model, list(flags)), served_rate(url)) for _ in range(ROUNDS)]
        bench, served = map(statistics.median, zip(*rounds, strict=True))
        print(f"{CLIENTS} clients: {served:.0f} tokens/s, {served / bench:.0%} of bench's {bench:.0f}")
        print("  rounds:", ", ".join(f"{served:.0f} of {bench:.0f}" for bench, served in rounds))
        report_pause(url)
        prefix = tokens(LONG_PROMPT)
        cold, warm = (first_token_seconds(url, prefix + tokens(PROMPT)) for _ in range(2))
        print(
            f"first token: {cold * 1e3:.0f} ms, then {warm * 1e3:.0f} ms after the same prefix: {cold / warm:.0f}-fold"
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
