"""Writes tests/digests.txt: what the `gguf` package decodes from seeded random blocks. Run it with no arguments.

Each line has a format's name, id, block length, block size and digest. tests/decode.rs draws the same blocks.
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

BLOCKS = 2048
MASK = 2**64 - 1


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


def main() -> None:
    lines = []
    for kind in GGMLQuantizationType:
        length, size = GGML_QUANT_SIZES[kind]
        blocks = np.frombuffer(random_bytes(kind.value, BLOCKS * size), dtype=np.uint8)
        try:
            with np.errstate(all="ignore"):
                values = quants.dequantize(blocks, kind)
        except NotImplementedError:
            continue
        lines.append(f"{kind.name} {kind.value} {length} {size} {digest(values):016x}\n")
    (Path(__file__).parent.parent / "tests/digests.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
