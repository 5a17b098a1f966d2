"""`ingle tokenize` against llama.cpp, its published vocabulary cases, and `tokenizers`."""

import functools
import json
import random
import re
import subprocess
from pathlib import Path
from typing import Any

import gguf
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from programs import DATA, GRANITE, INGLE, SMOL

VOCABULARIES = sorted((DATA / "vocab").glob("*.gguf"))
FIXTURE = json.loads((Path(__file__).parents[1] / "crates/text/tests/fixtures/tokenizers.json").read_bytes())
REPOS = [
    SMOL,
    GRANITE,
    "openai-community/gpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
]
# Every byte-level pre-tokenizer of the llama.cpp in CI, but for `pixtral`, to which it wrongly gives Llama 3's pattern.
NAMES = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3
    gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es
    jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe llama-bpe
    llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 poro-chat
    qwen2 qwen35 refact roberta-bpe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe tekken tiny_aya
    trillion viking youtu
"""
# The characters on which llama.cpp departs from a published pattern. There, `tokenizers` is the judge.
APPROXIMATED = {
    "afmoe": "[0-9~]",
    "deepseek-llm": "[0-9]",
    "deepseek-v3": "~",
    "hunyuan-dense": "~",
    "joyai-llm": "~",
    "kimi-k2": "[A-Z]",
    "tiny_aya": "[0-9A-Z]",
    "youtu": "[A-Z]",
}
# llama.cpp approximates some patterns outside ASCII, so this has no marks, and no cased letters or digits beyond it.
COMMON_TEXT = (
    "Hello world, I'm sure they'RE here; we'll see  that   camelCase HTTPServer x_y a1b2 1 12 123 1234 1234567 12345x "
    "3.14159 $9,000.\n\nfn f(x) {\n\treturn `a+b` | c~d; // ok?!\r\n    }\n/\n \n"
    + " " * 23
    + "z 😀€ … “quoted” 中文， かなカナ 한글 "
)


def tokenize(model: Path, text: str, program: tuple[str, ...] = (str(INGLE), "tokenize")) -> list[int]:
    flags = ["--stdin", "--ids", "--no-escape", "--no-bos", "--no-parse-special"]
    command = [*program, "-m", str(model), *flags]
    ids: list[int] = json.loads(subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout)
    return ids


def write_vocabulary(path: Path, pre: str, model: dict[str, Any]) -> Path:
    """A GGUF file with the BPE `model` of a tokenizer.json, and no weights."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    # llama.cpp ends a token at a null character.
    writer.add_token_list([token.replace("\0", "<null>") for token in sorted(model["vocab"], key=model["vocab"].get)])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(model["vocab"]))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@functools.cache
def download(repo: str) -> Path:
    files = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "generation_config.json"]
    return Path(snapshot_download(repo, allow_patterns=[*files, "config.json"]))


def assert_matches_tokenizers(folder: Path, text: str) -> None:
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    oracle.no_padding()
    oracle.no_truncation()
    oracle.encode_special_tokens = True
    expected, actual = oracle.encode(text, add_special_tokens=False), tokenize(folder, text)
    # Compared one by one, because pytest takes minutes to explain two long lists.
    for wanted, found, (start, _) in zip(expected.ids, actual, expected.offsets, strict=False):
        assert found == wanted, f"at {text[start : start + 20]!r}, after {text[max(start - 20, 0) : start]!r}"
    assert len(actual) == len(expected.ids)


def without_controls(text: str) -> str:
    """The Unigram of `tokenizers` makes control tokens out of ordinary text, which ingle never does."""
    return text.replace("<", "(")


@pytest.fixture(scope="module")
def text() -> str:
    """Prose, then short cuts of awkward texts in a seeded random order."""
    prose = (DATA / "wikitext-2-eval.txt").read_text(encoding="utf-8")[:20_000]
    awkward = "".join(FIXTURE["texts"]) + "<|im_start|><|endoftext|><|end_of_text|>[CLS]"
    generator = random.Random(0)
    starts = (generator.randrange(len(awkward)) for _ in range(20_000))
    return prose + awkward + "".join(awkward[start : start + generator.randint(1, 6)] for start in starts)


def test_the_vocabulary_cases_are_present() -> None:
    assert VOCABULARIES, f"{DATA / 'vocab'} holds no GGUF file"


@pytest.mark.parametrize("vocabulary", VOCABULARIES, ids=lambda path: path.stem)
def test_a_gguf_vocabulary_gives_the_published_ids(vocabulary: Path) -> None:
    texts = Path(f"{vocabulary}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{vocabulary}.out").read_text(encoding="utf-8").splitlines()
    assert texts
    for case, line in zip(texts, lines, strict=True):
        assert tokenize(vocabulary, case) == [int(word) for word in line.split()], repr(case)


@pytest.mark.parametrize("name", ["gpt-2", "mpt", "falcon", "starcoder", "deepseek-coder"])
def test_a_vocabulary_that_names_no_pre_tokenizer_gets_its_own(name: str, text: str, tmp_path: Path) -> None:
    named, unnamed = DATA / "vocab" / f"ggml-vocab-{name}.gguf", tmp_path / "unnamed.gguf"
    unnamed.write_bytes(named.read_bytes().replace(b"tokenizer.ggml.pre", b"tokenizer.ggml.xyz", 1))
    assert tokenize(unnamed, text[19_000:23_000]) == tokenize(named, text[19_000:23_000])


@pytest.fixture(scope="module")
def common_text() -> str:
    generator = random.Random(0)
    starts = (generator.randrange(len(COMMON_TEXT)) for _ in range(600))
    return COMMON_TEXT + "".join(COMMON_TEXT[start : start + generator.randint(1, 8)] for start in starts)


@pytest.fixture(scope="module")
def unsplit_model(common_text: str) -> dict[str, Any]:
    """A BPE that was trained without splitting, so that a cut in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator((common_text[start : start + 3] for start in range(len(common_text))), trainer)
    model: dict[str, Any] = json.loads(tokenizer.to_str())["model"]
    return model


@pytest.mark.parametrize("name", NAMES.split())
def test_a_named_pre_tokenizer_matches_llama_cpp(
    name: str, common_text: str, unsplit_model: dict[str, Any], tmp_path: Path
) -> None:
    file = write_vocabulary(tmp_path / "vocabulary.gguf", name, unsplit_model)
    text = re.sub(APPROXIMATED[name], "", common_text) if name in APPROXIMATED else common_text
    assert tokenize(file, text) == tokenize(file, text, ("llama-tokenize", "--log-disable"))


@pytest.mark.parametrize("name", ["sarvam-moe", "gemma4"])
def test_a_vocabulary_of_characters_under_the_name_gpt2_matches_llama_cpp(name: str, tmp_path: Path) -> None:
    file = write_vocabulary(tmp_path / "vocabulary.gguf", name, FIXTURE["vocabularies"]["characters"]["model"])
    line = " Hello world, hello  there 中文，かなカナ 12 “Привет” "
    assert tokenize(file, line) == tokenize(file, line, ("llama-tokenize", "--log-disable"))


@pytest.mark.parametrize("repo", REPOS)
def test_a_real_folder_matches_tokenizers(repo: str, text: str) -> None:
    assert_matches_tokenizers(download(repo), text)


def test_xlm_roberta_matches_tokenizers(text: str) -> None:
    assert_matches_tokenizers(download("FacebookAI/xlm-roberta-base"), without_controls(text))


@pytest.mark.parametrize("pipeline", FIXTURE["pipelines"], ids=lambda pipeline: pipeline["name"])
def test_a_published_pipeline_matches_tokenizers(pipeline: dict[str, Any], text: str, tmp_path: Path) -> None:
    """Runs each pipeline on a vocabulary whose merges cross word boundaries, and byte-level ones on GPT-2's too."""
    files = [FIXTURE["vocabularies"][pipeline["vocabulary"]]]
    if pipeline["vocabulary"] == "bytes":
        files.append(json.loads((download("openai-community/gpt2") / "tokenizer.json").read_bytes()))
    (tmp_path / "config.json").write_text("{}", encoding="utf-8")
    for file in files:
        model = file["model"] | {"ignore_merges": pipeline["ignore_merges"]}
        relabelled = file | pipeline["stages"] | {"model": model}
        (tmp_path / "tokenizer.json").write_text(json.dumps(relabelled), encoding="utf-8")
        assert_matches_tokenizers(tmp_path, without_controls(text) if "unk_id" in model else text)
