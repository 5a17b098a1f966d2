//! A schema's document: where its references lead, and where each part of it stands.

use std::ptr;

use foldhash::HashMap;
use jsonschema::{Uri, uri};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// The address of a document that gives itself none.
const DEFAULT_BASE: &str = "json-schema:///";

pub struct Document<'a> {
    root: &'a Value,
    /// The subschemas that have an `$id` or an `$anchor`, by their absolute address.
    named: HashMap<String, &'a Value>,
    /// The address from which each subschema's `$ref` counts.
    bases: HashMap<*const Value, Uri<String>>,
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Value) -> Self {
        let mut document = Self { root, named: HashMap::default(), bases: HashMap::default() };
        document.named.insert(DEFAULT_BASE.into(), root);
        document.index(root, &uri::from_str(DEFAULT_BASE).expect("it is a URI"));
        document
    }

    /// Whether it declares a draft before 6, in which `1e2` is no integer and `id` stands for `$id`.
    pub fn is_draft_4(&self) -> bool {
        self.root["$schema"].as_str().is_some_and(|draft| draft.contains("draft-04") || draft.contains("draft-03"))
    }

    fn index(&mut self, value: &'a Value, base: &Uri<String>) {
        let schema = match value {
            Value::Array(items) => return items.iter().for_each(|item| self.index(item, base)),
            Value::Object(schema) => schema,
            _ => return,
        };
        let id = if self.is_draft_4() { &value["id"] } else { &value["$id"] };
        let mut own_base = None;
        if let Some(id) = id.as_str() {
            let (address, anchor) = id.split_once('#').unwrap_or((id, ""));
            if !address.is_empty() {
                own_base = uri::resolve_against(&base.borrow(), address).ok();
            }
            let name = own_base.as_ref().unwrap_or(base).as_str();
            let name = if anchor.is_empty() { name.to_owned() } else { format!("{name}#{anchor}") };
            self.named.entry(name).or_insert(value);
        }
        let base = own_base.as_ref().unwrap_or(base);
        for anchor in ["$anchor", "$dynamicAnchor"].iter().filter_map(|keyword| value[keyword].as_str()) {
            self.named.entry(format!("{base}#{anchor}")).or_insert(value);
        }
        if value["$ref"].is_string() {
            self.bases.insert(value, base.clone());
        }
        schema.values().for_each(|child| self.index(child, base));
    }

    /// The subschema that the `$ref` of `schema` names, if it is in this document.
    pub fn target(&self, schema: &Value) -> Option<&'a Value> {
        let reference = schema["$ref"].as_str()?;
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let base = self.bases.get(&ptr::from_ref(schema))?;
        let address =
            if address.is_empty() { base.clone() } else { uri::resolve_against(&base.borrow(), address).ok()? };
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        if fragment.is_empty() || fragment.starts_with('/') {
            self.named.get(address.as_str())?.pointer(&fragment)
        } else {
            self.named.get(&format!("{address}#{fragment}")).copied()
        }
    }

    /// The JSON pointer to a part of the document, as a fragment.
    pub fn path(&self, part: &Value) -> String {
        fn find(value: &Value, part: &Value) -> Option<String> {
            let within = |name: String, child| Some(format!("/{name}{}", find(child, part)?));
            match value {
                _ if ptr::eq(value, part) => Some(String::new()),
                Value::Array(items) => items.iter().zip(0..).find_map(|(item, index)| within(format!("{index}"), item)),
                Value::Object(entries) => {
                    entries.iter().find_map(|(name, child)| within(name.replace('~', "~0").replace('/', "~1"), child))
                }
                _ => None,
            }
        }
        format!("#{}", find(self.root, part).unwrap_or_default())
    }
}
