"""Writes tests/digests.txt: what the `gguf` package decodes from seeded random blocks: digests.py LIBGGML_BASE

That package cannot decode Q1_0 and Q2_0, so they come from the shared library of a llama.cpp that has both.

Each line has a format's name, id, block length, block size and digest. tests/decode.rs draws the same blocks.
"""

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

BLOCKS = 2048
MASK = 2**64 - 1
LIBRARY_IDS = (41, 42)

# A format's name, id, block length, block size and decoded values.
Decoded = tuple[str, int, int, int, np.ndarray]


def random_bytes(seed: int, count: int) -> bytes:
    """The top bytes of Knuth's MMIX generator."""
    out = bytearray()
    for _ in range(count):
        seed = (seed * 6364136223846793005 + 1442695040888963407) & MASK
        out.append(seed >> 56)
    return bytes(out)


def digest(values: np.ndarray) -> int:
    """A polynomial hash of the values' bits, in which every NaN counts as 1 because payloads vary between CPUs."""
    total = 0
    for bits in np.where(np.isnan(values), 1, values.view(np.uint32)).tolist():
        total = (total * 1099511628211 + bits) & MASK
    return total


def from_package() -> Iterator[Decoded]:
    for kind in GGMLQuantizationType:
        length, size = GGML_QUANT_SIZES[kind]
        blocks = np.frombuffer(random_bytes(kind.value, BLOCKS * size), dtype=np.uint8)
        try:
            with np.errstate(all="ignore"):
                values = quants.dequantize(blocks, kind)
        except NotImplementedError:
            continue
        yield kind.name, kind.value, length, size, values


def from_library(ggml: ctypes.CDLL) -> Iterator[Decoded]:
    ggml.ggml_type_name.restype = ctypes.c_char_p
    for kind in LIBRARY_IDS:
        name = ggml.ggml_type_name(kind).decode()
        length = ggml.ggml_blck_size(kind)
        size = ggml.ggml_type_size(kind)
        values = np.zeros(BLOCKS * length, dtype=np.float32)
        dequantize = ggml[f"dequantize_row_{name}"]
        dequantize(random_bytes(kind, BLOCKS * size), values.ctypes, ctypes.c_int64(values.size))
        yield name.upper(), kind, length, size, values


def main() -> None:
    formats = [*from_package(), *from_library(ctypes.CDLL(sys.argv[1]))]
    lines = [f"{name} {kind} {length} {size} {digest(values):016x}\n" for name, kind, length, size, values in formats]
    (Path(__file__).parent.parent / "tests/digests.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
