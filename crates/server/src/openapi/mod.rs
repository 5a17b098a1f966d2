//! The OpenAPI document. Each module describes its own routes, beside its router.

mod builder;

use axum::{Extension, Json, Router, routing::get};
use serde_json::Value;
use utoipa::openapi::{
    InfoBuilder, OpenApiBuilder, SecurityRequirement, Type,
    security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme},
};

pub use self::builder::{BodySchema, Document, OPEN, Operation, instance, schema};
use crate::{AppState, Closed, anthropic, audio, native, ollama, openai, page, status, vectors};

pub fn routes() -> Router<AppState> {
    Router::new().route("/openapi.json", get(async |Extension(closed)| Json(document(closed))))
}

fn document(closed: Closed) -> Value {
    let mut document = Document::default();
    openai::describe(&mut document);
    anthropic::describe(&mut document);
    native::describe(&mut document);
    ollama::describe(&mut document);
    vectors::describe(&mut document);
    audio::describe(&mut document);
    status::describe(&mut document, closed);
    if !closed.page {
        page::describe(&mut document);
    }
    document
        .add(&["/openapi.json"], Operation::new("ingle", "Give this document").gives(BodySchema::any(Type::Object)));

    let (paths, mut components) = document.finish();
    components.add_security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.add_security_scheme("header", SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("x-api-key"))));
    let with_key = |scheme| SecurityRequirement::new(scheme, Vec::<String>::new());
    let security = [with_key("bearer"), with_key("header"), SecurityRequirement::default()];
    let description = "A field that is null counts as absent. A key is needed only if the server has --api-key.";
    let info = InfoBuilder::new().title("ingle").version(env!("CARGO_PKG_VERSION")).description(Some(description));
    let document = OpenApiBuilder::new().info(info).security(Some(security)).paths(paths).components(Some(components));

    let mut document = serde_json::to_value(document.build()).expect("its maps have only strings as keys");
    let_variants_overlap(&mut document);
    document
}

/// Turns each `oneOf` into `anyOf`. utoipa writes an untagged enum as `oneOf`, which would reject a value that several
/// variants take, such as an empty list.
fn let_variants_overlap(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(variants) = fields.shift_remove("oneOf") {
                fields.insert("anyOf".into(), variants);
            }
            fields.values_mut().for_each(let_variants_overlap);
        }
        Value::Array(entries) => entries.iter_mut().for_each(let_variants_overlap),
        _ => {}
    }
}

#[test]
fn every_reference_leads_to_a_schema() {
    let document = document(Closed::default());
    let text = document.to_string();
    let references = Vec::from_iter(text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()));
    assert!(references.contains(&"/components/schemas/Settings"));
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
}

#[test]
fn the_documented_paths_are_exactly_the_routed_ones() {
    use std::collections::BTreeSet;

    for [page, slots, metrics] in [[false; 3], [true, false, false], [false, true, false], [false, false, true]] {
        let closed = Closed { page, slots, metrics };
        let guard = crate::access::Guard { access: crate::Access { closed, ..Default::default() }, is_loopback: true };
        // A router lists its paths nowhere but in its debugging text.
        let router = format!("{:?}", crate::listen::router(guard.into()));
        let (router, _) = router.split_once("fallback_router").unwrap();
        let quoted =
            router.split('"').skip(1).step_by(2).filter(|text| text.starts_with('/') && !text.contains("__private"));
        let template =
            |path: &str| if path.starts_with("/page/") { "/page/{file}".into() } else { path.replace("{*", "{") };
        let documented = BTreeSet::from_iter(document(closed)["paths"].as_object().unwrap().keys().cloned());
        assert_eq!(documented, quoted.map(template).collect());
    }
}
