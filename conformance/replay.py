"""Counts the prompt tokens that a server computes for a coding agent: python conformance/replay.py COMMAND...

COMMAND starts `ingle serve` or `llama-server`, and is given `--port`. The requests are the same for any model: one
agent's conversation, a second agent's between its turns, one-off side requests, and a restart by SIGTERM. The model's
replies are thrown away. No cache can compute fewer than the distinct tokens, which are the nodes of the prompts' trie.
"""

import contextlib
import json
import random
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from calls import call, wait_until

Json = dict[str, Any]

TURNS = 30
# The user speaks again after this many turns. The others answer a tool's result.
ROUND = 10
WORDS = """the a of to in is that for with as on it by this be from or not are if file line test value name type error
list path call read write open close build check change return result function module string number table index cache
page token server client request reply option default limit size count first last next empty"""
TOOLS = ["shell", "read", "write", "edit", "search", "list", "fetch", "plan"]


class Writer:
    """Makes up texts, in which a word is about a token."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def text(self, words: int) -> str:
        return " ".join(self.random.choices(WORDS.split(), k=words)).capitalize() + "."

    def message(self, role: str, words: int) -> Json:
        return {"role": role, "content": self.text(words)}

    def tool(self, name: str) -> Json:
        properties = {"input": {"type": "string", "description": self.text(15)}}
        parameters = {"type": "object", "properties": properties, "required": ["input"]}
        return {"type": "function", "function": {"name": name, "description": self.text(90), "parameters": parameters}}

    def exchange(self, turn: int) -> list[Json]:
        """The reply to a turn, and what comes back to the model: a tool's result, or the user's next message."""
        reply = {**self.message("assistant", 15), "reasoning_content": self.text(30)}
        if (turn + 1) % ROUND == 0:
            return [reply, self.message("user", 30)]
        function = {"name": self.random.choice(TOOLS), "arguments": json.dumps({"input": self.text(10)})}
        reply["tool_calls"] = [{"id": f"call{turn:05}", "type": "function", "function": function}]
        return [reply, {**self.message("tool", self.random.randrange(20, 460)), "tool_call_id": f"call{turn:05}"}]

    def conversation(self, system: Json, tools: list[Json]) -> Iterator[Json]:
        """An agent's requests, each with all of its history."""
        messages = [system, self.message("user", 60)]
        for turn in range(sys.maxsize):
            yield {"messages": messages, "tools": tools}
            messages = [*messages, *self.exchange(turn)]


def requests(turns: int) -> Iterator[tuple[str, Json]]:
    """Who asks, and what. The second agent is another run of the first, so it has the same instructions and tools."""
    writer = Writer(seed=1)
    system = writer.message("system", 2000)
    tools = [writer.tool(name) for name in TOOLS]
    first = writer.conversation(system, tools)
    second = writer.conversation(system, tools)
    summarizer = writer.message("system", 100)
    for turn in range(turns):
        yield "first agent", next(first)
        if turn % 3 == 1:
            yield "second agent", next(second)
        if turn % 5 == 2:
            words = [1700, 200, 800][turn % 3]
            yield "side request", {"messages": [summarizer, writer.message("user", words)]}


@dataclass
class Count:
    """Tokens of one request: all of its prompt, those that no earlier prompt had, and those that were computed."""

    sender: str
    prompt: int
    distinct: int
    computed: int


class Trie:
    def __init__(self) -> None:
        self.root: dict[int, Any] = {}

    def insert(self, tokens: Sequence[int]) -> int:
        """Adds a prompt, and gives the number of new nodes."""
        node = self.root
        added = 0
        for token in tokens:
            added += token not in node
            node = node.setdefault(token, {})
        return added


@contextlib.contextmanager
def running(command: Sequence[object]) -> Iterator[str]:
    """The URL of a server, which is stopped with SIGTERM."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*map(str, command), "--port", str(port)], stdin=subprocess.DEVNULL, stdout=2) as server:
        try:
            wait_until(lambda: server.poll() is not None or call(url, "/health").status == 200)
            if server.poll() is not None:
                raise RuntimeError(f"The server ended with status {server.returncode} before it listened.")
            yield url
        finally:
            server.terminate()


def post(url: str, path: str, body: Json) -> Json:
    answer = call(url, path, body, {"Content-Type": "application/json"})
    if answer.status != 200:
        raise RuntimeError(f"{path} answered {answer.status}: {answer.text}")
    return answer.json()


def count(url: str, sender: str, body: Json, trie: Trie) -> Count:
    """Sends a request. The server's own template and tokenizer say what its prompt is."""
    text = post(url, "/apply-template", body)["prompt"]
    tokens = post(url, "/tokenize", {"content": text, "add_special": True, "parse_special": True})["tokens"]
    # The reply repeats one word, since llama-server fails on the broken UTF-8 that random weights write.
    word = post(url, "/tokenize", {"content": "the"})["tokens"][-1]
    sampling = {"max_tokens": 8, "temperature": 0, "logit_bias": {word: 100}}
    timings = post(url, "/v1/chat/completions", body | sampling)["timings"]
    prompt = timings["cache_n"] + timings["prompt_n"]
    # The tokenizer may have added a BOS to the template's.
    if len(tokens) == prompt + 1 and tokens[0] == tokens[1]:
        del tokens[0]
    if len(tokens) != prompt:
        raise RuntimeError(f"The server counts {prompt} tokens in a prompt that it tokenizes to {len(tokens)}.")
    return Count(sender, prompt, trie.insert(tokens), timings["prompt_n"])


def replay(command: Sequence[object], turns: int = TURNS) -> list[Count]:
    """Sends the requests one after another, and restarts the server halfway through them."""
    traffic = list(requests(turns))
    middle = len(traffic) // 2
    trie = Trie()
    counts = []
    for half in [traffic[:middle], traffic[middle:]]:
        with running(command) as url:
            counts += [count(url, sender, body, trie) for sender, body in half]
    return counts


def ratio(counts: Sequence[Count]) -> float:
    """Computed tokens for each distinct one."""
    return sum(count.computed for count in counts) / sum(count.distinct for count in counts)


def report(counts: Sequence[Count]) -> str:
    """A table with a row for each request, and the totals."""
    total = Count(
        "total",
        prompt=sum(count.prompt for count in counts),
        distinct=sum(count.distinct for count in counts),
        computed=sum(count.computed for count in counts),
    )
    rows = [f"{row.sender:12} {row.prompt:8} {row.distinct:8} {row.computed:8}" for row in [*counts, total]]
    heading = f"{'':12} {'prompt':>8} {'distinct':>8} {'computed':>8}"
    return "\n".join([heading, *rows, f"The server computed {ratio(counts):.3f} times the distinct tokens."])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(report(replay(sys.argv[1:])))
