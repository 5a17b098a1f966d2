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
    holds(json!({"oneOf": [{"type": "number"}, {"type": "integer"}]}), &["1.5"], &["1", "1.0"]);
    let overlapping = json!({"oneOf": [{"items": {"minimum": 1}}, {"items": {"maximum": 2}}]});
    refused(compile(overlapping), "\"oneOf\" at # has choices that may overlap");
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
fn annotations_and_unused_definitions_are_no_obstacle() {
    let schema = json!({"title": "t", "default": {"not": 1}, "x-guidance": {"lenient": 7}, "$defs": {"a": {"not": {}}},
        "type": "object", "properties": {"not": {"const": {"if": 1}}}, "required": ["not"]});
    holds(schema, &[r#"{"not": {"if": 1}}"#], &["{}"]);
}

#[test]
fn a_keyword_that_cannot_be_enforced_is_named_with_its_place() {
    for (name, value) in [
        ("uniqueItems", json!(true)),
        ("contains", json!({})),
        ("unevaluatedItems", json!(false)),
        ("pattern", json!("(a)\\1")),
        ("patternProperties", json!({"[": {}})),
        ("minProperties", json!(2)),
        ("minLength", json!(-1)),
        ("multipleOf", json!(1e-20)),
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
    refused(compile(json!(false)), "no value is valid");
    refused(compile(json!({"type": "string", "minLength": 3, "maxLength": 2})), "no value is valid");
    refused(compile(json!({"$ref": "#"})), "leads back to where it stands");
}

#[test]
fn large_schemas_work_up_to_their_limits() {
    refused(Constraint::json_schema(&"{\"items\":".repeat(100_000)), "limit of 127");
    let chain = |links: usize| {
        let link = |index| json!({"type": "array", "items": {"$ref": format!("#/$defs/{}", index + 1)}});
        compile(json!({"$ref": "#/$defs/0", "$defs": Vec::from_iter((0..links).map(link).chain([json!(true)]))}))
    };
    check(&chain(9000).unwrap(), &["[[[]]]"], &["[1]"]);
    refused(chain(20_001), "limit of 20000");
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

#[test]
fn unknown_keywords_and_formats_are_annotations() {
    let schema = json!({"type": "string", "minlength": 5, "format": "phone", "nullable": true, "enumNames": 3});
    holds(schema, &[r#""a""#], &["1", "null"]);
}

#[test]
fn keys_come_in_the_schemas_order() {
    let schema = json!({"required": ["a"], "properties": {"z": {}, "a": {}}, "allOf": [{"properties": {"m": {}}}]});
    holds(
        schema,
        &[r#"{"z": 1, "a": 1, "m": 1, "x": 1}"#, r#"{"a": 1}"#],
        &[r#"{"a": 1, "z": 1}"#, r#"{"m": 1, "a": 1}"#],
    );
}

#[test]
fn every_escape_can_be_written_and_counts_as_its_character() {
    let zurich = [r#""Zürich""#, r#""Z\u00fcrich""#, r#""Z\u00FCrich""#];
    for schema in [json!({}), json!({"enum": ["Zürich"]}), json!({"pattern": "^Z[ü]rich$"}), json!({"maxLength": 6})]
    {
        holds(schema, &zurich, &[r#""Z\u00frich""#, r#""Z\xFCrich""#]);
    }
    holds(json!({}), &[r#""\"\\\/\b\f\n\r\t\u0000\u0041\ud83d\uDE00""#], &[r#""\ud83d""#, r#""\ude00""#, r#""\'""#]);
    holds(json!({"type": "string", "maxLength": 1}), &[r#""\ud83d\ude00""#], &[r#""\u0041\u0041""#]);
    holds(json!({"pattern": "^[😀-🙏]$"}), &[r#""\ud83d\ude4f""#], &[r#""\ud83d\ude50""#, r#""\ud83d\uddff""#]);
    holds(json!({"const": "a\u{1}/"}), &[r#""a\u0001\/""#], &[r#""a""#]);
    let schema = json!({"properties": {"é": {"type": "integer"}}});
    holds(schema, &[r#"{"\u00e9": 1}"#], &[r#"{"\u00e9": ""}"#]);
}

#[test]
fn look_aheads_and_anchors_are_enforced() {
    let password = json!({"type": "string", "pattern": r"^(?=.*\d)(?!.*ab).{3,}$"});
    holds(password, &[r#""ba1""#], &[r#""abc1""#, r#""bac""#, r#""a1""#]);
    holds(json!({"pattern": "(^|,)a(,|$)"}), &[r#""a""#, r#""b,a,c""#], &[r#""ba""#, r#""ab""#]);
}

#[test]
fn negations_and_conditions_are_enforced() {
    let either = json!({"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]});
    holds(either, &[r#"{"a": 1}"#, r#"{"b": 1}"#], &["{}", r#"{"a": 1, "b": 1}"#]);
    holds(
        json!({"not": {"enum": ["x", 1, null]}}),
        &[r#""xy""#, "2", "true"],
        &[r#""x""#, r#""\u0078""#, "1", "1.0", "null"],
    );
    let conditional = json!({"if": {"type": "string"}, "then": {"maxLength": 1}, "else": {"type": "null"}});
    holds(conditional, &[r#""a""#, "null"], &[r#""ab""#, "1"]);
    holds(json!({"dependentRequired": {"a": ["b"]}}), &["{}", r#"{"a": 1, "b": 1}"#], &[r#"{"a": 1}"#]);
    holds(json!({"propertyNames": {"maxLength": 1}}), &[r#"{"a": 1}"#], &[r#"{"ab": 1}"#]);
    let flattened = json!({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": false});
    holds(flattened, &[r#"{"a": 1}"#], &[r#"{"b": 1}"#]);
}

#[test]
fn a_fourth_step_of_a_number_is_left_to_the_check() {
    let steps = [2, 3, 2, 5, 7].map(|step| json!({"multipleOf": step}));
    let schema = json!({"type": "integer", "allOf": steps}).to_string();
    refused(Constraint::json_schema(&schema), r#""multipleOf" at #/allOf/4"#);
    let constraint = Constraint::relaxed_json_schema(&schema).unwrap();
    check(&constraint, &["210", "30"], &["42"]);
    refused(constraint.check("30"), "multiple of 7");
}

#[test]
fn a_relaxed_schema_enforces_what_it_can_and_checks_the_rest() {
    let schema = json!({"type": "array", "uniqueItems": true, "items": {"type": "string", "pattern": r"^(.)\1$"}});
    let constraint = Constraint::relaxed_json_schema(&schema.to_string()).unwrap();
    check(&constraint, &[r#"["aa", "aa"]"#, r#"["ab"]"#], &["[1]"]);
    assert_eq!(constraint.check(r#"["aa", "bb"]"#), Ok(()));
    refused(constraint.check(r#"["aa", "aa"]"#), "has non-unique elements (#/uniqueItems)");
    refused(constraint.check(r#"["aa", "ab"]"#), "at #/1, \"ab\" does not match");

    let lazy = constraint.lazy(vec!["[".into()]);
    assert_eq!((lazy.check("None."), lazy.check(r#"So: ["aa"]"#)), (Ok(()), Ok(())));
    refused(lazy.check(r#"So: ["ab"]"#), "does not match");
}

#[test]
fn a_relaxed_schema_that_can_be_neither_enforced_nor_checked_is_refused() {
    refused(Constraint::relaxed_json_schema(r#"{"$ref": "other.json"}"#), "\"other.json\", which names no schema");
    refused(Constraint::relaxed_json_schema(r#"{"oneOf": [{}, {}]}"#), "no value is valid");
}

#[test]
fn openapis_nullable_allows_null_in_a_relaxed_schema() {
    for schema in [json!({"type": "string", "enum": ["a"]}), json!({"allOf": [{"const": "a"}]})] {
        let mut schema = schema;
        schema["nullable"] = true.into();
        check(&Constraint::relaxed_json_schema(&schema.to_string()).unwrap(), &["null", r#""a""#], &["1"]);
    }
}

/// Each has a schema as that program writes it for a type with all its unusual parts, and a value that the program accepts.
#[test]
fn schemas_of_pydantic_zod_and_schemars_work() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../fixtures/generators.json")).unwrap();
    assert_eq!(cases.len(), 3);
    for case in cases {
        let schema = case["schema"].to_string();
        let instance = case["instance"].to_string();
        let relaxed = Constraint::relaxed_json_schema(&schema).unwrap();
        check(&relaxed, &[&instance], &["{}"]);
        assert_eq!(relaxed.check(&instance), Ok(()));
        // Of all that, only sets cannot be enforced.
        let strict = Constraint::json_schema(&schema.replace(r#""uniqueItems":true"#, r#""uniqueItems":false"#));
        check(&strict.unwrap(), &[&instance], &["{}"]);
    }
}

#[test]
fn a_wide_and_deep_schema_is_searched_once() {
    let level = |index| {
        let properties =
            Map::from_iter((0..30).map(|name| (name.to_string(), json!({"$ref": format!("#/$defs/{}", index + 1)}))));
        json!({"type": "object", "required": Vec::from_iter(properties.keys()), "properties": properties})
    };
    let levels = Vec::from_iter((0..8).map(level).chain([json!(true)]));
    holds(json!({"anyOf": [{"$ref": "#/$defs/0"}, {"type": "null"}], "$defs": levels}), &["null"], &["{}"]);
    refused(compile(json!({"pattern": "[ab]?".repeat(2000)})), "limit of 8192 bytes");
}

#[test]
fn null_keywords_and_javascripts_loose_hyphens_are_taken() {
    let schema =
        json!({"description": null, "maxItems": null, "uniqueItems": true, "items": {"pattern": r"^[\w-.]+$"}});
    let constraint = Constraint::relaxed_json_schema(&schema.to_string()).unwrap();
    check(&constraint, &[r#"["a-b.c"]"#], &[r#"["a,"]"#]);
    assert_eq!(constraint.check(r#"["a-b.c"]"#), Ok(()));
}
