"""A reply, as it arrives and as a whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from typing_extensions import Self

from ingle import _native
from ingle._streams import Fields, Job


@dataclass(frozen=True)
class Text:
    """More of the answer, in whole characters."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    """More of what the model thinks before it answers."""

    text: str


@dataclass(frozen=True)
class ToolCallStart:
    """A call of a tool begins. `index` counts the reply's calls from 0."""

    index: int
    name: str


@dataclass(frozen=True)
class ToolArguments:
    """More of the JSON text of a tool call's arguments."""

    index: int
    text: str


@dataclass(frozen=True)
class Token:
    """A token with its log probability. `top` has as many of the likeliest in its place as were asked for."""

    id: int
    text: str
    logprob: float
    top: tuple["Token", ...] = ()


Event: TypeAlias = Text | Reasoning | ToolCallStart | ToolArguments | Token


@dataclass(frozen=True)
class ToolCall:
    """A whole call of a tool. `arguments` is the text of a JSON object, unless the reply was cut short."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Usage:
    """What a reply took. `reused_tokens` are those of the prompt that an earlier request had computed."""

    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    prompt_seconds: float
    generation_seconds: float


_PLAIN_EVENTS: dict[str, type[Event]] = {
    "text": Text,
    "reasoning": Reasoning,
    "tool_call": ToolCallStart,
    "tool_arguments": ToolArguments,
}


class Reply(Job[Event]):
    """An iterator over the pieces of a reply's text. Each property waits for the end, and tells of the whole reply."""

    def __init__(self, stream: _native.Stream) -> None:
        super().__init__(stream)
        self._logprobs: dict[int, Token] = {}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(event.text for event in self.events() if isinstance(event, Text))

    def events(self) -> Iterator[Event]:
        """Iterates over all that happens, and not only the text. More kinds of event may be added."""
        return iter(self._next, None)

    @property
    def text(self) -> str:
        """The answer, without any thinking or calls of tools."""
        return str(self._whole()["text"])

    @property
    def reasoning(self) -> str:
        """What the model thought first."""
        return str(self._whole()["reasoning"])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model asks for. Answer each with a message of the role `tool` and its `tool_call_id`."""
        return [ToolCall(**call) for call in self._whole()["tool_calls"]]

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the assistant's message, to be appended to the conversation."""
        whole = self._whole()
        extras = {key: whole[key] for key in ("reasoning", "tool_calls") if whole[key]}
        return {"role": "assistant", "content": whole["text"], **extras}

    @property
    def tokens(self) -> list[int]:
        """The generated tokens, with an end-of-turn token and those of a stop string."""
        return list(self._whole()["tokens"])

    @property
    def logprobs(self) -> list[Token]:
        """Each generated token with its log probability, if `logprobs` was given."""
        self._whole()
        return list(self._logprobs.values())

    @property
    def prompt_logprobs(self) -> list[Token]:
        """Each token of the prompt but the first with its log probability, if `prompt_logprobs` was given."""
        return [_token(entry) for entry in self._whole()["prompt_logprobs"]]

    @property
    def reason(self) -> str:
        """Why the reply ended: `finished`, `stop`, `max_tokens`, `context_full` or `cancelled`."""
        return str(self._whole()["reason"])

    @property
    def usage(self) -> Usage:
        """The reply's token counts and times."""
        return Usage(**self._whole()["usage"])

    def _absorb(self, number: int, kind: str, fields: Fields) -> Event:
        if kind != "token":
            return _PLAIN_EVENTS[kind](**fields)
        self._logprobs[number] = token = _token(fields)
        return token


def _token(fields: Fields) -> Token:
    top = tuple(Token(**entry) for entry in fields["top"])
    return Token(fields["id"], fields["text"], fields["logprob"], top)
