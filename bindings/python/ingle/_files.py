"""Downloads and quantizes model files."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeAlias

from typing_extensions import Unpack

from ingle import _native
from ingle._options import Path, QuantizeOptions
from ingle._streams import receive
from ingle._values import as_json


@dataclass(frozen=True)
class Progress:
    """How far a download or conversion has got."""

    task: str
    """What is being done, such as `Downloading model.safetensors`."""
    done: int
    """The bytes done."""
    total: int
    """The bytes in all."""


Watcher: TypeAlias = Callable[[Progress], object]


def quantize(
    input: Path, output: Path, file_type: str, *, progress: Watcher | None = None, **options: Unpack[QuantizeOptions]
) -> None:
    """Writes a GGUF file, a safetensors folder or a repo as a GGUF file of a type such as `Q4_K_M`.

    `output` is replaced only once the new file is whole. An exception in `progress` stops the work.
    """
    watch = _checked(progress)
    with closing(_native.quantize(input, output, file_type, as_json(options))) as stream:
        try:
            _follow(stream, watch)
        finally:
            # The unfinished file must be removed before the program can exit.
            stream.cancel()
            _follow(stream, None)


def fetch(name: Path, options: str, progress: Watcher | None) -> None:
    """Puts what a model needs in the cache. Unlike loading it, this can be watched and stopped."""
    watch = _checked(progress)
    with closing(_native.locate(name, options)) as stream:
        _follow(stream, watch)


def _checked(progress: Watcher | None) -> Watcher | None:
    if progress is not None and not callable(progress):
        raise TypeError(f'"progress" is of type {type(progress).__name__}, but must be a function.')
    return progress


def _follow(stream: _native.Stream, progress: Watcher | None) -> None:
    while event := receive(stream):
        kind, fields, _ = event
        if kind == "progress" and progress is not None:
            progress(Progress(**fields))
