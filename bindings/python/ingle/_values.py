"""Turns arguments into what the compiled module takes, with errors that name the invalid one."""

import base64
import json
import math
import operator
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsIndex

import numpy as np

Binary = bytes | bytearray | memoryview


def as_json(value: object, place: str = "") -> str:
    """A value as JSON text. `place` is the argument's name, or empty for a map of keyword arguments."""
    return json.dumps(_plain(value, place), ensure_ascii=False)


def as_texts(texts: Iterable[str], place: str) -> list[str]:
    """Texts as a list. A string is refused: it is iterable too, but would be taken letter by letter."""
    if isinstance(texts, str | Binary) or not isinstance(texts, Iterable):
        raise TypeError(f'"{place}" is of type {type(texts).__name__}, but must be a list of strings.')
    return list(texts)


def as_integer(value: SupportsIndex, place: str) -> int:
    """A value as an integer. A bool is refused, though Python would take True for 1."""
    if isinstance(value, bool | np.bool_):
        raise TypeError(f'"{place}" cannot take a bool for an integer.')
    return operator.index(value)


def _plain(value: object, place: str) -> object:
    match value:
        case np.ndarray() | np.generic() if not isinstance(value, np.longdouble | np.clongdouble):
            return _plain(value.tolist(), place)
        case None | str() | int():
            return value
        case float() if math.isnan(value):
            raise ValueError(f'"{place}" is NaN, but must be a number.')
        case float():
            # JSON has no infinity, but the largest double becomes one as a 32-bit float.
            return max(-sys.float_info.max, min(value, sys.float_info.max))
        case os.PathLike():
            return os.fsdecode(value)
        case Mapping():
            prefix = place and f"{place}."
            return {_plain(key, place): _plain(item, f"{prefix}{key}") for key, item in value.items()}
        case bytes() | bytearray() | memoryview() if re.search(r"\.images\[\d+\]$|\.content\[\d+\]\.image$", place):
            return {"base64": base64.b64encode(value).decode()}
        case Sequence() if not isinstance(value, Binary):
            return [_plain(item, f"{place}[{index}]") for index, item in enumerate(value)]
    raise TypeError(f'"{place}" cannot be of type {type(value).__name__}.')
