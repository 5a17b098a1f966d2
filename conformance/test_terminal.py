"""`ingle chat` and `complete -i` as a person uses them, through a pseudo-terminal."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pexpect
import pyte

from programs import INGLE, ingle
from scripted import Step, thinking, write_model

UP, LEFT, BACKSPACE, START_OF_LINE, INTERRUPT, END_OF_INPUT = "\x1b[A", "\x1b[D", "\x7f", "\x01", "\x03", "\x04"
# The line editor turns bracketed paste on when it starts to read a line, and off when it has one.
READING, READ = "\x1b[?2004h", "\x1b[?2004l"
COLUMNS = 300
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
        # Rows are drawn again as Markdown's marks close, so the text is what a screen is left with.
        screen = pyte.Screen(COLUMNS, 200)
        pyte.Stream(screen).feed(self.process.before)
        return Turn("\n".join(row.rstrip() for row in screen.display).strip(), *counts)

    def ask(self, keys: str) -> Turn:
        self.enter(keys + "\r")
        return self.reply()

    def command(self, line: str, answer: str) -> None:
        self.enter(line + "\r")
        self.process.expect_exact(answer)

    def write(self, keys: str) -> str:
        """What `complete -i` shows before it reads again."""
        self.enter(keys)
        self.process.expect(f"(?={re.escape(READING)})")
        return str(self.process.before).replace("\r\n", "\n").removeprefix("\n")


@contextmanager
def chat(model: Path, *flags: str, command: str = "chat") -> Iterator[Terminal]:
    """A greedy conversation, which Ctrl-D must end cleanly."""
    arguments, environment = [command, str(model), "--temp", "0", *flags], os.environ | {"TERM": "xterm"}
    with pexpect.spawn(
        str(INGLE), arguments, env=environment, encoding="utf-8", timeout=120, dimensions=(200, COLUMNS)
    ) as process:
        terminal = Terminal(process)
        yield terminal
        terminal.enter(END_OF_INPUT)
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


def test_a_chat_is_saved_cleared_and_loaded_and_a_failure_loses_nothing(smol_f16: Path, tmp_path: Path) -> None:
    saved, again, notes = tmp_path / "it's a chat.json", tmp_path / "again.json", tmp_path / "my notes.txt"
    notes.write_bytes(b"\xef\xbb\xbfOne\r\ntwo\r\n")
    with chat(smol_f16, "-n", "12") as terminal:
        terminal.command("/help", "/regen")
        terminal.command("/system Be brief.", "is set")
        terminal.command(f"/read '{notes}'", "next message")
        terminal.command("/read no such file", "error: no such file cannot be read")
        terminal.enter("/usr/bin\\\r")
        first = terminal.ask("or /bin/")
        terminal.command(f'/save "{saved}"', "Saved")
        terminal.command("/clear", "cleared")
        terminal.enter(f'/save "{saved}"\r')
        terminal.command("n", "Nothing was saved")
        terminal.command("/regen", "error: There is no reply")
        terminal.command("/safe", "error: There is no command /safe")
        terminal.command("/load " + str(saved).replace(" ", "\\ "), "Loaded 2 messages")
        terminal.command(f"/load {notes}", "not valid JSON")
        terminal.enter(f"/save {notes}\r")
        terminal.command("", "Nothing was saved")
        terminal.command(f"/save {again}", "Saved")
    contents = [message["content"].strip() for message in json.loads(saved.read_bytes())["messages"]]
    assert contents == ["Be brief.", "One\ntwo\n\n/usr/bin\nor /bin/", first.text]
    assert again.read_bytes() == saved.read_bytes()
    assert notes.read_bytes().endswith(b"two\r\n")


def test_regen_replaces_a_reply_despite_a_fixed_seed(smol_f16: Path, tmp_path: Path) -> None:
    saved = tmp_path / "chat.json"
    with chat(smol_f16, "-n", "16", "--temp", "1.5", "--seed", "1", "--multiline-input") as terminal:
        terminal.enter("Write a poem\r")
        first, second = terminal.ask("about rain.\\"), terminal.ask("/regen")
        terminal.command(f"/save {saved}", "Saved")
    contents = [message["content"].strip() for message in json.loads(saved.read_bytes())["messages"]]
    assert first.text != second.text
    assert contents == ["Write a poem\nabout rain.", second.text]


def test_typed_text_is_continued_between_its_prefix_and_suffix(smol_f16: Path) -> None:
    opening, closing, typed = "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n", "Name the capital\nof Italy."
    expected = ingle("complete", smol_f16, "--temp", 0, "-p", opening + typed + closing, "-n", 10)
    flags = ["-if", "-mli", "-n", "10", "--in-prefix", opening, "--in-suffix", closing]
    with chat(smol_f16, *flags, command="complete") as terminal:
        terminal.enter("Name the capital\r")
        assert closing + expected in terminal.write("of Italy./\r")


def test_a_prompt_that_ends_in_a_reverse_prompt_waits_and_is_all_that_is_cached(smol_f16: Path, tmp_path: Path) -> None:
    typed, plain = tmp_path / "typed.cache", tmp_path / "plain.cache"
    flags = ["-i", "-p", "1, 2, 3,", "-r", "3,", "-r", "9,", "--prompt-cache", str(typed)]
    with chat(smol_f16, *flags, command="complete") as terminal:
        assert terminal.write(" 4, 5, 6,/\r").endswith(" 7, 8, 9,")
    ingle("complete", smol_f16, "-p", "1, 2, 3,", "-n", 0, "--prompt-cache", plain)
    assert typed.read_bytes() == plain.read_bytes()


def test_control_comes_back_at_a_reverse_prompt_and_the_text_goes_on(smol_f16: Path) -> None:
    with chat(smol_f16, "-if", "-p", "1, 2, 3,", "-r", "6,", "-r", "9,", command="complete") as terminal:
        assert terminal.write(" 4,/\r").endswith(" 5, 6,")
        assert terminal.write("\r").endswith(" 7, 8, 9,")
    assert ingle("complete", smol_f16, "--temp", 0, "-p", "1, 2, 3,", "-r", "6,") == " 4, 5, 6,"


def test_ctrl_c_takes_control_and_a_full_context_is_survived(smol_f16: Path) -> None:
    flags = ["-i", "-p", "1, 2, 3,", "-c", "32", "--keep", "2", "--ignore-eos"]
    with chat(smol_f16, *flags, command="complete") as terminal:
        terminal.process.expect_exact(" 16,")
        terminal.process.send(INTERRUPT)
        assert "room for 30" in terminal.write("word " * 40 + "\r")
        terminal.enter(" a, b, c, d, e,/\r")
        terminal.process.expect_exact(" f, g")
        terminal.process.send(INTERRUPT)


def test_a_constraint_holds_in_every_turn(smol_f16: Path, tmp_path: Path) -> None:
    flags = ["--regex", "=[0-9]{3}=", "--prompt-cache", str(tmp_path / "cache")]
    with chat(smol_f16, *flags) as terminal:
        assert all(re.fullmatch(r"=\d{3}=", terminal.ask(question).text) for question in ["Hello", "Again"])
    with chat(smol_f16, "-if", "--beams", "2", *flags, command="complete") as terminal:
        assert all(re.search(r"=\d{3}=", terminal.write(line)) for line in ["Hello\r", "Again\r"])


def test_the_chat_names_its_model_and_has_ollamas_commands(smol_f16: Path, tmp_path: Path) -> None:
    saved = tmp_path / "chat.json"
    with chat(smol_f16, command="run") as terminal:
        terminal.process.expect(r": F16, on \w+ with \d+ threads; 8,192 tokens")
        terminal.command("/?", "/bye")
        terminal.command("/set par\tnum_\t5", "is set")
        terminal.command("/set parameter top_p most", "error: top_p")
        terminal.command("/sho\tpar\t", "n_predict              5")
        terminal.command("/show info", "architecture         llama")
        terminal.enter('/set system """Be\r')
        terminal.command('brief."""', "is set")
        for line in ['"""/clear', "", "  twice\\"]:
            terminal.enter(line + "\r")
        assert terminal.ask('"""').reply_tokens <= 5
        terminal.command(f"/save {saved}", "Saved")
    contents = [message["content"] for message in json.loads(saved.read_bytes())["messages"]]
    assert contents[:2] == ["Be\nbrief.", "/clear\n\n  twice\\"]


def test_a_reply_is_wrapped_and_rendered_and_its_thinking_is_dim(tmp_path: Path) -> None:
    answer = "# Plan\n\n* Pack **both warm coats** and `boots` for 2**3 or 3**2 days of sleet\n\x1b[2J"
    model = write_model(tmp_path, [Step("Go.", thinking("Hmm.") + answer)])
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    command = [str(model), "Go.", "--temp", "0"]
    with pexpect.spawn(str(INGLE), ["run", *command], env=environment, dimensions=(24, 30), timeout=120) as process:
        written = process.read()
    screen = pyte.Screen(30, 24)
    pyte.ByteStream(screen).feed(written)
    rows = [row.rstrip() for row in screen.display]
    expected = [
        "Hmm.",
        "",
        "Plan",
        "",
        "• Pack both warm coats and",
        "  boots for 2**3 or 3**2 days",
        "  of sleet",
        "\ufffd[2J",
    ]
    assert rows[:8] == expected
    assert "".join(cell.data for cell in screen.buffer[4].values() if cell.bold) == "bothwarmcoats"
    assert b"\x1b[2mHmm." in written
    assert ingle("run", *command) == answer + "\n"
