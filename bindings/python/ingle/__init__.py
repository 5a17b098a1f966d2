"""Runs language and speech models on your own machine.

    with ingle.Model("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
        for text in model.chat("What is the capital of France?"):
            print(text, end="", flush=True)

Every object may be shared between threads, and whatever waits lets other threads run and honours Ctrl-C.
"""

from ingle._errors import ConstraintError, Error, TooLongError
from ingle._files import Progress, quantize
from ingle._model import Model
from ingle._native import VERSION as _VERSION
from ingle._options import (
    ChatOptions,
    DeviceOptions,
    LoadOptions,
    QuantizeOptions,
    ReplyOptions,
    RopeOverrides,
    TranscribeOptions,
)
from ingle._reply import Event, Reasoning, Reply, Text, Token, ToolArguments, ToolCall, ToolCallStart, Usage
from ingle._speech import Segment, SpokenToken, Transcriber, Transcription, Word
from ingle._tokenizer import Tokenizer

__version__: str = _VERSION
__all__ = [
    "ChatOptions",
    "ConstraintError",
    "DeviceOptions",
    "Error",
    "Event",
    "LoadOptions",
    "Model",
    "Progress",
    "QuantizeOptions",
    "Reasoning",
    "Reply",
    "ReplyOptions",
    "RopeOverrides",
    "Segment",
    "SpokenToken",
    "Text",
    "Token",
    "Tokenizer",
    "TooLongError",
    "ToolArguments",
    "ToolCall",
    "ToolCallStart",
    "TranscribeOptions",
    "Transcriber",
    "Transcription",
    "Usage",
    "Word",
    "quantize",
]
