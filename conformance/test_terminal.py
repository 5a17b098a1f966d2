"""`ingle chat` as a person uses it, through a pseudo-terminal."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pexpect

from programs import INGLE, ingle

UP, LEFT, BACKSPACE, START_OF_LINE, INTERRUPT, END_OF_INPUT = "\x1b[A", "\x1b[D", "\x7f", "\x01", "\x03", "\x04"
# The line editor turns bracketed paste on when it starts to read a line, and off when it has one.
READING, READ = "\x1b[?2004h", "\x1b[?2004l"
TIMINGS = re.compile(r"\[prompt: (\d+) tokens(?: \((\d+) reused\))?[^\]]*reply: (\d+) tokens[^\]]*\]")


@dataclass
class Turn:
    text: str
    prompt_tokens: int
    reused_tokens: int
    reply_tokens: int


class Terminal:
    def __init__(self, process: pexpect.spawn) -> None:
        self.process = process

    def enter(self, keys: str) -> None:
        self.process.expect_exact(READING)
        self.process.send(keys)
        self.process.expect_exact(READ)

    def reply(self) -> Turn:
        self.process.expect(TIMINGS)
        counts = (int(count or 0) for count in self.process.match.groups())
        return Turn(self.process.before.replace("\r\n", "\n").strip(), *counts)

    def ask(self, keys: str) -> Turn:
        self.enter(keys + "\r")
        return self.reply()


@contextmanager
def chat(model: Path, *flags: str) -> Iterator[Terminal]:
    """A greedy conversation, which Ctrl-D must end cleanly."""
    arguments, environment = ["chat", str(model), "--temp", "0", *flags], os.environ | {"TERM": "xterm"}
    with pexpect.spawn(str(INGLE), arguments, env=environment, encoding="utf-8", timeout=120) as process:
        yield Terminal(process)
        Terminal(process).enter(END_OF_INPUT)
        process.expect(pexpect.EOF)
        assert process.wait() == 0


def test_a_later_turn_knows_an_earlier_one(smol_f16: Path) -> None:
    with chat(smol_f16, "-n", "24") as terminal:
        first = terminal.ask("What is the capital of Italy?")
        second = terminal.ask("Which city did you just name?")
    assert "Rome" in first.text
    assert "Rome" in second.text
    assert second.reused_tokens > first.prompt_tokens - 16


def test_a_line_can_be_edited_abandoned_and_recalled(smol_f16: Path) -> None:
    question = "What is the capital of Italy?"
    with chat(smol_f16, "-n", "12") as terminal:
        terminal.enter("Never mind" + INTERRUPT)
        edited = terminal.ask(f"is the capital of Ital語?{LEFT}{BACKSPACE}y{START_OF_LINE}What ")
        recalled = terminal.ask(f"{UP}{BACKSPACE * 6}Japan?")
    assert edited.text == ingle("chat", smol_f16, "--temp", 0, "-n", 12, "-p", question).strip()
    assert "Tokyo" in recalled.text


def test_ctrl_c_stops_a_reply_and_keeps_the_conversation(smol_f16: Path) -> None:
    turns = []
    with chat(smol_f16, "--ignore-eos") as terminal:
        for question in ["What is the capital of Italy?", "Which city did you just name?"]:
            terminal.enter(question + "\r")
            terminal.process.expect_exact("Rome")
            terminal.process.send(INTERRUPT)
            turns.append(terminal.reply())
    assert "context is full" not in turns[0].text
    assert turns[1].prompt_tokens > turns[0].prompt_tokens + turns[0].reply_tokens


def test_a_full_context_drops_old_turns_and_a_huge_message_is_only_refused(smol_f16: Path) -> None:
    with chat(smol_f16, "-c", "80", "-n", "12", "--ignore-eos") as terminal:
        texts = [terminal.ask(f"What is the capital of {land}?").text for land in ["Italy", "Spain", "Japan"]]
        terminal.enter("word " * 80 + "\r")
        terminal.process.expect(r"error: The prompt has \d+ tokens, but the context holds 80")
        assert "Paris" in terminal.ask("What is the capital of France?").text
    assert "dropped" not in texts[0]
    assert "dropped" in texts[2]
