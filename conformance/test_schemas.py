"""A real model's replies under thirty schemas, checked by `jsonschema` with its format checkers."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from programs import ingle

Schema = dict[str, object]


def record(**properties: object) -> Schema:
    """An object with exactly these properties."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def array(items: Schema, least: int, most: int) -> Schema:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def string(**keywords: object) -> Schema:
    return {"type": "string", **keywords}


def ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


# Lengths are bounded, because a model this small may never end a value by itself.
WORD = string(minLength=1, maxLength=12)
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"

SCHEMAS = {
    "record": record(name=WORD, age={"type": "integer", "minimum": 18, "maximum": 99}, member={"type": "boolean"}),
    "optional": record(city=WORD, zip=DIGIT, country=WORD) | {"required": ["zip"]},
    "nested": record(a=record(b=record(c=array(array(DIGIT, 1, 2), 2, 2)))),
    "enum": {"enum": ["red", 3.5, None, [1, 2], {"a": True}]},
    "const": {"const": {'quo"te': "back\\slash\n", "名前": ["é", "😀"]}},
    "type list": array({"type": ["null", "boolean"]}, 3, 5),
    "integer bounds": array({"type": "integer", "exclusiveMinimum": -1203, "exclusiveMaximum": -987}, 3, 3),
    "number bounds": {"type": "number", "minimum": 0.25, "exclusiveMaximum": 0.75, "multipleOf": 0.125},
    "multiple": array({"type": "integer", "multipleOf": 7, "minimum": 100, "maximum": 999}, 3, 3),
    "length": string(minLength=30, maxLength=32),
    "tuple": {"type": "array", "prefixItems": [WORD, DIGIT, {"type": "null"}], "items": False, "minItems": 3},
    "draft 7 tuple": {"$schema": DRAFT_7, "type": "array", "items": [DIGIT, WORD], "additionalItems": False},
    "map": {"type": "object", "patternProperties": {"^k[a-c]$": DIGIT}, "additionalProperties": False}
    | {"minProperties": 1, "maxProperties": 3},
    "pattern": record(phone=string(pattern=r"^\(\d{3}\) \d{3}-\d{4}$")),
    "unanchored pattern": string(pattern="cat", maxLength=10),
    "unicode pattern": string(pattern="^[一-鿿]{2}[😀-😏]$"),
    "date": array(string(format="date"), 2, 2),
    "date and time": record(at=string(format="date-time"), until=string(format="time")),
    "addresses": record(v4=string(format="ipv4"), v6=string(format="ipv6")),
    "uuid": string(format="uuid"),
    "email": string(format="email", maxLength=24),
    "uri and host": record(uri=string(format="uri", maxLength=30), host=string(format="hostname", maxLength=20)),
    "ref": record(start=ref("point"), end=ref("point")) | {"$defs": {"point": record(x=DIGIT, y=DIGIT)}},
    "ref with siblings": ref("digit") | {"minimum": 7, "$defs": {"digit": DIGIT}},
    "draft 7 ref": array({"$ref": "#/definitions/a"}, 1, 3) | {"$schema": DRAFT_7, "definitions": {"a": WORD}},
    "linked list": record(value=DIGIT, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    "mutual recursion": ref("team")
    | {"$defs": {"team": record(lead=ref("person")), "person": record(name=WORD, teams=array(ref("team"), 0, 1))}},
    "anyOf": array({"anyOf": [record(error=WORD), DIGIT, string(pattern="^[A-Z]{3}$")]}, 2, 4),
    "oneOf": {"oneOf": [ref("cat"), ref("dog")]}
    | {"$defs": {"cat": record(kind={"const": "cat"}, lives=DIGIT), "dog": record(kind={"const": "dog"}, name=WORD)}},
    "allOf": {"allOf": [record(n=DIGIT, s=WORD), {"properties": {"n": {"minimum": 5}, "s": {"pattern": "^z"}}}]},
}


@pytest.fixture(scope="module")
def model(smol_f16: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    file = tmp_path_factory.mktemp("schemas") / "smol-Q8_0.gguf"
    ingle("quantize", smol_f16, file, "Q8_0")
    return file


def test_every_format_used_has_its_checker_installed() -> None:
    formats = {"date", "date-time", "time", "ipv4", "ipv6", "uuid", "email", "uri", "hostname"}
    assert formats <= set(Draft202012Validator.FORMAT_CHECKER.checkers)


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_reply_is_valid(model: Path, name: str) -> None:
    schema = SCHEMAS[name]
    # The penalty and the prompt's example keep the model from recursing for ever.
    flags = ["--json-schema", json.dumps(schema), "--temp", 1, "--frequency-penalty", 1, "--seed", 1, "-n", 400]
    reply = ingle("complete", model, "-p", '{"value": 1, "next": null}\n', *flags)
    validator = validator_for(schema, Draft202012Validator)
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(json.loads(reply))
