"""Writes small valid files to start the fuzz targets from. Needs the `gguf` package."""

import shutil
import struct
from pathlib import Path

import gguf
import numpy as np

HERE = Path(__file__).parent
CORPUS = HERE / "corpus"

for target in ("gbnf", "gguf", "imatrix"):
    (CORPUS / target).mkdir(parents=True, exist_ok=True)
shutil.copy(HERE / "../crates/gguf/tests/fixtures/tiny.gguf", CORPUS / "gguf")

writer = gguf.GGUFWriter(CORPUS / "imatrix/experts.gguf", "llama")
writer.add_array("imatrix.datasets", ["text"])
writer.add_uint32("imatrix.chunk_count", 1)
writer.add_uint32("imatrix.chunk_size", 8)
writer.add_tensor("up.in_sum2", np.ones((2, 4), np.float32))
writer.add_tensor("up.counts", np.ones((2, 1), np.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
shutil.copy(CORPUS / "imatrix/experts.gguf", CORPUS / "gguf")

(CORPUS / "imatrix/older.dat").write_bytes(struct.pack("<ii2sii2fii4s", 1, 2, b"up", 3, 2, 0.5, 2.0, 3, 4, b"text"))

shutil.copy(HERE / "../crates/grammar/tests/fixtures/json.gbnf", CORPUS / "gbnf")
(CORPUS / "gbnf/tokens.gbnf").write_text('root ::= <think> !<[2]>* <[2]> (. | "\\u00e9"?){2,5} [^\\U0001F600-]+')
