"""Measures `ingle transcribe`: INGLE=PROGRAM python conformance/measure_speech.py WHAT MODEL [NAME=COMMAND]...

errors  the word error rate on the LibriVox clips of Debian's pocketsphinx-testdata
edges   words lost and repeated in five minutes of flite's speech, as it is and in noise
length  processor time and memory for 3 and for 30 minutes of flite's speech
speed   the whole command's time on jfk.wav, and on a minute of flite's speech

Each NAME=COMMAND is a peer that takes whisper-cli's flags, such as 'whisper.cpp=whisper-cli -m ggml-base.bin'.
Commands with the same name are one program, which is credited with the fastest of them.
"""

import difflib
import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")
PROSE = Path("/usr/share/common-licenses/GPL-3")
RATE, ROUNDS = 16_000, 3

Programs = list[tuple[str, list[str]]]


def words(text: str) -> list[str]:
    """Without case, punctuation or timestamps."""
    found = re.findall(r"[a-z0-9']+", re.sub(r"\[.*?\]", " ", text).lower())
    return ["mister" if word == "mr" else word for word in found]


def distance(expected: list[str], found: list[str]) -> int:
    """The fewest words to change, add and drop."""
    row = list(range(len(found) + 1))
    for index, word in enumerate(expected, 1):
        above, row = row, [index]
        for place, other in enumerate(found):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]


def transcribe(command: list[str], audio: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*command, "-l", "en", "-f", audio, *flags], capture_output=True, text=True, check=True)


def speak(file: Path, seconds: int, noise: float = 0) -> list[str]:
    """Writes about so many seconds of read prose, with `noise` times its amplitude in hiss. Gives the words."""
    text = PROSE.read_text(encoding="utf-8").split("Preamble", 1)[1]
    sentences = (" ".join(sentence.split()) for sentence in re.split(r"(?<=[.;])\s", text))
    plain = (sentence for sentence in sentences if re.fullmatch(r"[A-Za-z ,.;:'\"-]+", sentence))
    said, sound = [], b""
    for sentence in itertools.cycle(plain):
        subprocess.run(["flite", "-voice", "kal16", "-t", sentence, "-o", file], check=True)
        with wave.open(str(file)) as clip:
            sound += clip.readframes(clip.getnframes())
        said += words(sentence)
        if len(sound) >= 2 * RATE * seconds:
            break
    samples = np.frombuffer(sound, "<i2")
    if noise:
        samples = (samples + np.random.default_rng(0).normal(0, noise * samples.std(), len(samples))).astype("<i2")
    with wave.open(str(file), "w") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes(samples.tobytes())
    return said


def errors(programs: Programs, _: Path) -> None:
    clips = re.findall(r"<s>(.*)</s> \((.*)\)", (LIBRIVOX / "transcription").read_text(encoding="utf-8"))
    total = sum(len(words(text)) for text, _ in clips)
    for beams, (name, command) in itertools.product("15", programs):
        heard = [(text, transcribe(command, LIBRIVOX / f"{clip}.wav", "-bs", beams).stdout) for text, clip in clips]
        wrong = sum(distance(words(text), words(found)) for text, found in heard)
        print(f"{name}, {beams} beams: {wrong} errors in {total} words, {wrong / total:.1%}")


def edges(programs: Programs, audio: Path) -> None:
    for noise in [0, 0.3]:
        said = speak(audio, 300, noise)
        for name, command in programs:
            result = transcribe(command, audio, *["-v"] * (name == "ingle"))
            found, lines = words(result.stdout), result.stdout.splitlines()
            changes = difflib.SequenceMatcher(None, said, found, autojunk=False).get_opcodes()
            # How many words each change adds, and where it lies in the transcript.
            gains = [(end - start - (last - first), start, end) for _, first, last, start, end in changes]
            runs = [gain for gain, *_ in gains if abs(gain) > 2]
            print(f"{name}, noise {noise}: {distance(said, found) / len(said):.1%} of {len(said)} words wrong")
            print(f"  runs of three or more words added (+) or lost (-): {runs}")
            if counts := [int(count) for count in re.findall(r"Transcribed (\d+) segments", result.stderr)]:
                seams = {len(words(" ".join(lines[:count]))) for count in itertools.accumulate(counts[:-1])}
                near = [gain for gain, start, end in gains if gain and any(start <= seam <= end for seam in seams)]
                print(f"  words added or lost at its {len(seams)} window edges: {near}")


def length(programs: Programs, audio: Path) -> None:
    for seconds in [180, 1800]:
        count = len(speak(audio, seconds))
        for name, command in programs:
            # GNU time's child starts small, where a child of this process would count its memory too.
            spent, memory = transcribe(["time", "-f", "%U+%S %M", *command], audio).stderr.split()[-2:]
            spent = f"{sum(map(float, spent.split('+'))):.1f} s of processor time"
            print(f"{name}, {(audio.stat().st_size / 2 / RATE):.0f} s, {count} words: {spent}, {int(memory) >> 10} MiB")


def speed(programs: Programs, audio: Path) -> None:
    speak(audio, 60)
    cases = [(Path(os.environ["INGLE_TEST_DATA"]) / "jfk.wav", ROUNDS), (audio, 1)]
    for (file, rounds), beams in itertools.product(cases, "15"):
        best: dict[str, float] = {}
        for _, (name, command) in itertools.product(range(rounds), programs):
            start = time.perf_counter()
            transcribe(command, file, "-bs", beams)
            best[name] = min(best.get(name, np.inf), time.perf_counter() - start)
        print(f"{file.name}, {beams} beams:", ", ".join(f"{name} {seconds:.2f} s" for name, seconds in best.items()))


def main() -> None:
    measures = {measure.__name__: measure for measure in (errors, edges, length, speed)}
    if len(sys.argv) < 3 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    peers = [(name, shlex.split(command)) for name, command in (peer.split("=", 1) for peer in sys.argv[3:])]
    ours = [os.environ["INGLE"], "transcribe", "-m", *shlex.split(sys.argv[2])]
    with tempfile.TemporaryDirectory() as folder:
        measures[sys.argv[1]]([("ingle", ours), *peers], Path(folder) / "prose.wav")


if __name__ == "__main__":
    main()
