//! What a JSON Schema allows, and which are refused. The conformance tests check real output with `jsonschema`.

use ingle_grammar::{Constraint, Error};
use serde_json::{Map, Value, json};

use crate::fixture::*;

fn compile(schema: Value) -> Result<Constraint, Error> {
    Constraint::json_schema(&schema.to_string())
}

#[track_caller]
fn holds(schema: Value, valid: &[&str], invalid: &[&str]) {
    check(&compile(schema).unwrap(), valid, invalid);
}

#[test]
fn any_value_fits_an_empty_schema_and_white_space_is_bounded() {
    let value = json!({"name": ["é中😀\n", -1.5e30, {"a": [null, true]}]});
    let padded = format!("[\n{}1]", " ".repeat(41));
    for schema in [json!({}), json!(true)] {
        holds(
            schema,
            &[&value.to_string(), &format!("{value:#}"), "7"],
            &["", "[  1]", "[\n\n1]", &padded, "[]  ", "  1"],
        );
    }
}

#[test]
fn an_additional_property_cannot_pose_as_a_listed_one() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    holds(schema, &[r#"{"a": 1, "b": ""}"#], &[r#"{"a": 1, "a": ""}"#, r#"{"\u0061": ""}"#]);
}

#[test]
fn a_pattern_is_matched_against_the_decoded_string() {
    holds(json!({"type": "string", "pattern": r#"^a["\x01]\n$"#}), &[r#""a\"\n""#], &[r#""a""#, r#""a\n""#]);
    holds(json!({"type": "string", "pattern": r"^x|a[\x01\x02]b"}), &[r#""xy""#], &[r#""a""#, r#""ab""#]);
}

#[test]
fn references_may_be_escaped_recursive_and_relative_to_an_id() {
    let schema = json!({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"type": "array", "items": {"$ref": "#"}}}});
    holds(schema, &["[[], [[]]]"], &["[1]"]);
    let inner = json!({"$id": "urn:inner", "$ref": "#/$defs/x", "$defs": {"x": {"const": 2}}});
    holds(json!({"type": "array", "items": inner, "$defs": {"x": {"const": 1}}}), &["[2]"], &["[1]"]);
}

#[test]
fn one_of_sees_through_references() {
    let node = |kind| json!({"type": "object", "properties": {"kind": {"const": kind}, "next": {"$ref": "#"}}, "required": ["kind"]});
    let schema =
        json!({"oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}], "$defs": {"a": node("a"), "b": node("b")}});
    holds(schema, &[r#"{"kind": "a", "next": {"kind": "b"}}"#], &[r#"{"kind": "c"}"#]);
    refused(compile(json!({"oneOf": [{"type": "number"}, {"type": "integer"}]})), "\"oneOf\" is enforced only");
}

#[test]
fn keywords_hold_whichever_draft_is_declared() {
    let draft = "http://json-schema.org/draft-04/schema#";
    holds(json!({"$schema": draft, "const": 1}), &["1"], &["2"]);
    holds(json!({"$schema": draft, "type": "array", "prefixItems": [{"const": 1}]}), &["[1, 2]"], &["[2]"]);
    holds(json!({"type": "array", "items": [{"const": 1}], "additionalItems": false}), &["[1]"], &["[1, 2]"]);
    holds(json!({"type": "integer", "minimum": 1, "exclusiveMinimum": true}), &["2"], &["1"]);
}

#[test]
fn dates_and_times_are_real() {
    let valid = [r#""2024-02-29""#, r#""2000-02-29""#, r#""1999-12-31""#];
    let invalid = [r#""2023-02-29""#, r#""1900-02-29""#, r#""2024-04-31""#, r#""0000-01-01""#];
    holds(json!({"type": "string", "format": "date"}), &valid, &invalid);
    let schema = json!({"type": "string", "format": "date-time", "pattern": "^2"});
    holds(schema, &[r#""2024-01-02T03:04:05.6+01:00""#], &[r#""2024-01-02T03:04:60Z""#, r#""1024-01-02T03:04:05Z""#]);
}

#[test]
fn wide_integer_bounds_are_never_exceeded() {
    let schema = json!({"type": "integer", "minimum": i64::MIN, "maximum": 9007199254740995u64});
    holds(schema, &["9007199254740991", "-5"], &["9007199254740996"]);
    holds(json!({"type": "integer", "format": "int32"}), &["2147483647"], &["2147483648"]);
}

#[test]
fn annotations_and_unused_definitions_are_no_obstacle() {
    let schema = json!({"title": "t", "default": {"not": 1}, "x-guidance": {"lenient": 7}, "$defs": {"a": {"not": {}}},
        "type": "object", "properties": {"not": {"const": {"if": 1}}}, "required": ["not"]});
    holds(schema, &[r#"{"not": {"if": 1}}"#], &["{}"]);
}

#[test]
fn a_keyword_that_cannot_be_enforced_is_named_with_its_place() {
    for (name, value) in [
        ("not", json!({})),
        ("if", json!({})),
        ("uniqueItems", json!(true)),
        ("contains", json!({})),
        ("dependentRequired", json!({"a": ["b"]})),
        ("unevaluatedProperties", json!(false)),
        ("propertyNames", json!({"maxLength": 1})),
        ("minlength", json!(1)),
        ("nullable", json!(true)),
        ("format", json!("phone")),
        ("pattern", json!("a(?!b)")),
        ("patternProperties", json!({"[": {}})),
        ("minProperties", json!(2)),
        ("maxItems", json!(100_001)),
        ("minLength", json!(-1)),
        ("const", json!([9007199254740993u64])),
        ("enum", json!(["a\u{1}b"])),
        ("pattern", json!("^a[\\x7F]b$")),
        ("minimum", json!(1e300)),
        ("type", json!("text")),
        ("required", json!(true)),
        ("$ref", json!("other.json")),
        ("$ref", json!("#/nowhere")),
    ] {
        let schema = json!({"$schema": "http://json-schema.org/draft-04/schema#", "$ref": "#/components/x",
            "components": {"x": {"properties": {"a/b": {name: value}}}}});
        let Err(Error::Keyword { keyword, path, .. }) = compile(schema) else { panic!("{name} passed") };
        assert_eq!((&*keyword, &*path), (name, "#/components/x/properties/a~1b"));
    }
}

#[test]
fn broken_and_impossible_schemas_are_refused() {
    refused(Constraint::json_schema("\u{FEFF}{\r\n \"é\": x}"), "line 2, column 7: it is not JSON");
    refused(Constraint::json_schema(""), "line 1, column 1");
    refused(compile(json!([])), "must be an object");
    refused(compile(json!(false)), "Unsatisfiable");
    refused(compile(json!({"type": "string", "minLength": 3, "maxLength": 2})), "minLength (3) is greater");
    refused(compile(json!({"$ref": "#"})), "cannot be used");
}

#[test]
fn large_schemas_work_up_to_their_limits() {
    refused(Constraint::json_schema(&"{\"items\":".repeat(100_000)), "limit of 127");
    let chain = |links: usize| {
        let link = |index| json!({"type": "array", "items": {"$ref": format!("#/$defs/{}", index + 1)}});
        compile(json!({"$ref": "#/$defs/0", "$defs": Vec::from_iter((0..links).map(link).chain([json!(true)]))}))
    };
    check(&chain(9000).unwrap(), &["[[[]]]"], &["[1]"]);
    refused(chain(10_001), "limit of 20000");
    let wide = |count| {
        compile(json!({"properties": Map::from_iter((0..count).map(|n: u32| (n.to_string(), json!({"const": n}))))}))
    };
    check(&wide(1000).unwrap(), &[r#"{"7": 7, "999": 999}"#], &[r#"{"7": 8}"#]);
    refused(wide(1001), "limit of 1000");
    holds(
        json!({"type": "array", "items": {"type": "string", "maxLength": 100_000}, "maxItems": 100_000}),
        &[r#"["a", ""]"#],
        &["[1]"],
    );
}

#[test]
fn the_name_of_a_required_property_is_forced() {
    let constraint =
        compile(json!({"type": "object", "properties": {"name abc": {}}, "required": ["name abc"]})).unwrap();
    assert_eq!(after(&constraint, &encode("{\"")).unwrap().forced(), encode("name abc"));
}
