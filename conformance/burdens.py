"""What the soak burdens a server with. Each case must be answered, and must let a short request pass."""

import contextlib
import itertools
import json
import random
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from calls import Answer, call, receive, send
from sockets import connect, large_bodies, post, response, stalled_uploads

MODEL, CONTEXT = "test/main", 2048
# Put before a chat template, it doubles a string 40 times for a request that asks.
DOUBLING = (
    "{%- if doubles %}{%- set ns = namespace(text='a') %}"
    "{%- for _ in range(40) %}{%- set ns.text = ns.text ~ ns.text %}{%- endfor %}{{ ns.text | length }}{%- endif %}"
)
COMPLETE, CHAT = "/v1/completions", "/v1/chat/completions"
SHORT = {"model": MODEL, "prompt": "The river is", "max_tokens": 1}
STORY = {"model": MODEL, "messages": [{"role": "user", "content": "Tell a long story."}]}
SCORED = {**STORY, "logprobs": True, "top_logprobs": 256, "n": 4, "ignore_eos": True}


def expect(answer: Answer, *statuses: int) -> None:
    if answer.status not in statuses:
        raise RuntimeError(f"It gave {answer.status}, and not one of {statuses}: {answer.text[-500:]}")


def unread_reply(url: str) -> Callable[[], None]:
    """Asks for a reply that is larger than a socket's buffers, and gives the function that reads it."""
    connection = post(connect(url, 4096), "/tokenize", {"model": MODEL, "content": "1" * 3_000_000})
    reply = response(connection)

    def read() -> None:
        with connection:
            if len(json.load(reply)["tokens"]) < 1_000_000:
                raise RuntimeError("The reply has too few tokens.")

    return read


class Burdens:
    """The cases, in turn. `pull` puts a new revision of the model in the server's cache."""

    def __init__(self, url: str, pull: Callable[[], object]) -> None:
        self.url = url
        self.pull = pull
        self.dice = random.Random(0)
        usual = [self.large_bodies, self.idle_connections, self.stalled_uploads, self.half_closed_client]
        usual += [self.doubling_template, self.ambiguous_grammar, self.long_prompts, self.slow_readers]
        usual += [self.many_log_probabilities]
        # These unload the model, so they are rare enough for its cache to meet the budget in between.
        self.cases = itertools.cycle([self.waiting_models, self.new_revision, *usual * 3])

    def impose_next(self) -> str:
        case = next(self.cases)
        try:
            case()
        except Exception as error:
            raise RuntimeError(f"{case.__name__}: {error!r}") from error
        return case.__name__

    def short_request(self) -> None:
        expect(call(self.url, "/health"), 200)
        expect(call(self.url, COMPLETE, SHORT), 200)

    def large_bodies(self) -> None:
        named = [(path, b'{"model": "%s", ' % MODEL.encode() + body[1:]) for path, body in large_bodies()]
        with ThreadPoolExecutor(16) as pool:
            answers = [pool.submit(call, self.url, *request) for request in named * 4]
            self.short_request()
        for answer in answers:
            expect(answer.result(), 400)

    def idle_connections(self) -> None:
        with contextlib.ExitStack() as stack:
            for _ in range(1100):
                stack.enter_context(connect(self.url))
            self.short_request()

    def stalled_uploads(self) -> None:
        with contextlib.ExitStack() as stack:
            for connection in stalled_uploads(self.url, 320):
                stack.enter_context(connection)
            self.short_request()

    def half_closed_client(self) -> None:
        with post(connect(self.url), COMPLETE, SHORT) as connection:
            connection.shutdown(socket.SHUT_WR)
            if not json.load(response(connection))["choices"]:
                raise RuntimeError("The reply has no choice.")

    def doubling_template(self) -> None:
        expect(call(self.url, CHAT, {**STORY, "chat_template_kwargs": {"doubles": True}}), 400)

    def ambiguous_grammar(self) -> None:
        grammar = 'root ::= words "!"\nwords ::= words words | [a-z ]'
        ambiguous = send(self.url, CHAT, {**STORY, "grammar": grammar, "max_tokens": 64})
        self.short_request()
        expect(receive(ambiguous), 200, 400)

    def long_prompts(self) -> None:
        """New prompts, of which only one fits the context at a time. They also fill the prefix cache."""
        prompts = [self.dice.choices(range(1000, 2000), k=CONTEXT * 5 // 8) for _ in range(4)]
        waiting = [send(self.url, COMPLETE, {**SHORT, "prompt": prompt}) for prompt in prompts]
        self.short_request()
        for connection in waiting:
            expect(receive(connection), 200)

    def slow_readers(self) -> None:
        with post(connect(self.url, 4096), CHAT, {**SCORED, "stream": True}) as connection:
            stream = response(connection)
            for _ in range(20):
                if stream.status != 200 or not stream.read(4096):
                    raise RuntimeError(f"The stream has ended, with the status {stream.status}.")
                time.sleep(1)
            self.short_request()

    def many_log_probabilities(self) -> None:
        """Four choices with no limit on their length, which the client awaits for a minute."""
        with post(connect(self.url), CHAT, SCORED) as connection, contextlib.suppress(TimeoutError):
            connection.settimeout(60)
            reply = response(connection)
            if reply.status != 200:
                raise RuntimeError(f"It gave {reply.status}: {reply.read()!r}")
            while reply.read(1 << 20):
                pass

    def waiting_models(self) -> None:
        for waiter in [send(self.url, COMPLETE, {**SHORT, "model": "test/other"}) for _ in range(2)]:
            expect(receive(waiter), 200)

    def new_revision(self) -> None:
        self.pull()
        self.short_request()
