"""Writes src/codebooks/grids.rs from the grids in the `gguf` package. Run it with no arguments."""

import textwrap
from pathlib import Path

from gguf import quants

HEADER = """\
//! The IQ grids, written by `scripts/codebooks.py`. They are constants of the formats, designed by Iwan Kawrakow for
//! ggml and read from the `gguf` Python package (MIT licence, copyright the ggml authors).
//!
//! An entry is a number in the base of its list of levels, whose lowest digit picks the first weight's level.
"""
GRIDS = {
    "IQ1": quants.IQ1_S,
    "IQ2_XXS": quants.IQ2_XXS,
    "IQ2_XS": quants.IQ2_XS,
    "IQ2_S": quants.IQ2_S,
    "IQ3_XXS": quants.IQ3_XXS,
    "IQ3_S": quants.IQ3_S,
}


def main() -> None:
    text = HEADER
    for name, kind in GRIDS.items():
        kind.init_grid()  # type: ignore[no-untyped-call]
        assert kind.grid is not None
        levels = list(kind.grid_map)
        entries = [
            sum(levels.index(int(value)) * len(levels) ** place for place, value in enumerate(entry))
            for entry in kind.grid[0, 0]
        ]
        lines = textwrap.fill(" ".join(f"{entry}," for entry in entries), 115)
        text += f"\npub const {name}_LEVELS: [i8; {len(levels)}] = {levels};\n"
        text += f"#[rustfmt::skip]\npub const {name}: [u16; {len(entries)}] = [\n{textwrap.indent(lines, '    ')}\n];\n"
    (Path(__file__).parent.parent / "src/codebooks/grids.rs").write_text(text)


if __name__ == "__main__":
    main()
