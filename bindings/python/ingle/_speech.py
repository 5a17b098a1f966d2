"""Speech to text."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from ingle import _native
from ingle._closing import Closing
from ingle._files import Watcher, fetch
from ingle._options import DeviceOptions, Path, TranscribeOptions
from ingle._streams import Fields, Job
from ingle._values import Binary, as_integer, as_json


@dataclass(frozen=True)
class Word:
    """A word, with its times in seconds from the recording's start."""

    text: str
    start: float
    end: float
    probability: float


@dataclass(frozen=True)
class SpokenToken:
    """A token of a segment's text."""

    id: int
    text: str
    probability: float


@dataclass(frozen=True)
class Segment:
    """Part of a transcript, with its times in seconds from the recording's start. It has `words` if asked to."""

    start: float
    end: float
    text: str
    words: tuple[Word, ...]
    tokens: tuple[SpokenToken, ...]
    avg_logprob: float
    no_speech_prob: float


class Transcription(Job[Segment]):
    """An iterator over a recording's segments. Each property waits for the end, and tells of the whole recording."""

    def __init__(self, stream: _native.Stream) -> None:
        super().__init__(stream)
        self._segments: dict[int, Segment] = {}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Segment:
        return next(iter(self._next, None))

    @property
    def text(self) -> str:
        """The transcript."""
        return str(self._whole()["text"])

    @property
    def segments(self) -> list[Segment]:
        """All the segments, those that were iterated over included."""
        self._whole()
        return list(self._segments.values())

    @property
    def language(self) -> str | None:
        """The spoken language's code, unless there was nothing to tell it by."""
        language: str | None = self._whole()["language"]
        return language

    @property
    def duration(self) -> float | None:
        """The recording's length in seconds, if it was read to the end or states one."""
        duration: float | None = self._whole()["duration"]
        return duration

    @property
    def warnings(self) -> list[str]:
        """What was wrong with the recording but could be passed over, such as its being cut short."""
        return list(self._whole()["warnings"])

    @property
    def reason(self) -> str:
        """Why the transcription ended: `finished` or `cancelled`."""
        return str(self._whole()["reason"])

    def _absorb(self, number: int, kind: str, fields: Fields) -> Segment:
        fields["words"] = tuple(Word(**word) for word in fields["words"])
        fields["tokens"] = tuple(SpokenToken(**token) for token in fields["tokens"])
        self._segments[number] = segment = Segment(**fields)
        return segment


class Transcriber(Closing):
    """A Whisper in memory. Threads' transcriptions take turns."""

    def __init__(self, name: Path, *, progress: Watcher | None = None, **options: Unpack[DeviceOptions]) -> None:
        """Loads anything that `Model` does, or one of whisper.cpp's `.bin` files."""
        settings = as_json(options)
        fetch(name, settings, progress)
        self._native = _native.Transcriber(name, settings)

    def transcribe(
        self,
        audio: Path | Binary | NDArray[Any],
        *,
        sample_rate: int | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> Transcription:
        """Starts on a file, a file's bytes, or an array with `sample_rate` samples a second, by default 16,000.

        An array holds floats from -1 to 1, int16 or int32. It has one dimension, or a column for each channel.
        """
        settings = as_json(options)
        if isinstance(audio, np.ndarray):
            rate = 16_000 if sample_rate is None else as_integer(sample_rate, "sample_rate")
            return Transcription(self._native.transcribe_samples(_samples(audio), rate, settings))
        if not isinstance(audio, str | PathLike | Binary):
            raise TypeError(f'"audio" is of type {type(audio).__name__}, but must be a path, bytes or a NumPy array.')
        if sample_rate is not None:
            raise TypeError('"sample_rate" is only for an array, as a file states its own.')
        if isinstance(audio, Binary):
            return Transcription(self._native.transcribe_bytes(bytes(audio), settings))
        return Transcription(self._native.transcribe_path(audio, settings))

    def close(self) -> None:
        """Refuses further recordings. The memory is freed once the transcriptions that have started are over."""
        self._native.close()


def _samples(audio: NDArray[Any]) -> bytes:
    """One channel of 32-bit floats."""
    if audio.dtype.kind != "f" and audio.dtype.name not in ("int16", "int32"):
        raise TypeError(f'"audio" holds {audio.dtype}, but must hold floats, int16 or int32.')
    if audio.ndim != 1 and not (audio.ndim == 2 and 0 < audio.shape[1] <= audio.shape[0]):
        raise ValueError(f'"audio" has the shape {audio.shape}, but must have (samples,) or (samples, channels).')
    samples = audio.astype(np.float32, copy=False)
    if audio.dtype.kind == "i":
        samples /= -np.iinfo(audio.dtype.name).min
    return (samples if samples.ndim == 1 else samples.mean(axis=1)).tobytes()
