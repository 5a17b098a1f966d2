//! The tools that the APIs declare, as the plain functions that a model calls.

mod custom;
mod lark;

use std::collections::{HashMap, HashSet};

use ingle::Tool;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use self::custom::{InputReader, arguments as custom_arguments};
use crate::{ApiError, body::Field, settings::at_most};

/// The most tools in a request, deferred ones included. A model is shown fewer.
const MAX_TOOLS: usize = 4096;
/// The namespace of the tools that are in no other.
const DEFAULT_NAMESPACE: &str = "functions";
/// The name of the search for tools, which its declaration leaves out.
pub const TOOL_SEARCH: &str = "tool_search";
/// How the types begin of tools that the client runs, and whose arguments only their maker's models know.
const PROPRIETARY: [&str; 8] =
    ["apply_patch", "bash_", "browser_", "computer", "local_shell", "memory_", "shell", "text_editor_"];

/// How a tool's calls are spelled in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    /// A tool that takes one text, and no JSON.
    Custom,
    /// The client's search among the tools that it has held back.
    Search,
}

/// A tool as the client knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

/// The tools of one request. The model knows each by a flat name, which has its namespace in it.
#[derive(Debug)]
pub struct Toolbox {
    /// The field of a declaration that holds its schema.
    schema_key: &'static str,
    tools: Vec<(Declared, Tool)>,
    /// Indices into `tools`, by flat name.
    by_flat_name: HashMap<String, usize>,
    /// Indices into `tools`, by namespace and name.
    by_name: HashMap<(String, String), usize>,
    /// The flat names of the tools that the model is not shown.
    hidden: HashSet<String>,
}

/// What every tool's declaration has.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a tool")]
#[schema(as = ToolHeading)]
pub struct Heading {
    name: String,
    description: Option<String>,
    strict: Option<bool>,
}

impl Toolbox {
    /// An empty toolbox for OpenAI's declarations.
    pub fn openai() -> Self {
        Self::new("parameters")
    }

    /// An empty toolbox for Anthropic's declarations.
    pub fn anthropic() -> Self {
        Self::new("input_schema")
    }

    fn new(schema_key: &'static str) -> Self {
        Self {
            schema_key,
            tools: Vec::new(),
            by_flat_name: HashMap::new(),
            by_name: HashMap::new(),
            hidden: HashSet::new(),
        }
    }

    /// Adds a request's own list, in which no tool may come twice.
    pub fn declare_all(&mut self, list: &Field) -> Result<(), ApiError> {
        for entry in list.entries()? {
            for (declared, tool) in self.read(&entry)? {
                if self.by_name.contains_key(&key(declared.namespace.as_deref(), &declared.name)) {
                    let problem = format!("It has two tools named \"{:.64}\". Give each its own name.", declared.name);
                    return Err(ApiError::invalid(&list.path, problem));
                }
                self.insert(declared, tool);
            }
        }
        Ok(())
    }

    /// Adds what is declared in the course of a conversation, over any tool of the same name. Gives the flat names.
    pub fn declare(&mut self, entry: &Field) -> Result<Vec<String>, ApiError> {
        let tools = self.read(entry)?;
        Ok(tools.into_iter().map(|(declared, tool)| self.insert(declared, tool)).collect())
    }

    fn read(&self, entry: &Field) -> Result<Vec<(Declared, Tool)>, ApiError> {
        let members = entry.payload().get("tools").value.as_array().map_or(1, Vec::len);
        at_most(&entry.path, "or more tools", self.tools.len() + members, MAX_TOOLS)?;
        if entry.value["type"] != "namespace" {
            return Ok(Vec::from_iter(self.read_tool(entry, None)?));
        }
        let fields = entry.payload();
        let Heading { name, description, .. } = fields.read()?;
        let mut tools = Vec::new();
        for member in fields.get("tools").entries()? {
            tools.extend(self.read_tool(&member, Some(&name))?);
        }
        // A template has no place for a namespace's description, which may be long, so one tool carries it.
        let description = description.filter(|text| !text.is_empty() && name != DEFAULT_NAMESPACE);
        if let Some(description) = description
            && let Some((_, first)) = tools.first_mut()
        {
            first.description += &format!("\n\nAbout all {name} tools: {description}");
        }
        Ok(tools)
    }

    /// Reads one declaration. Gives nothing for a hosted tool, which only its maker's servers run.
    fn read_tool(&self, entry: &Field, namespace: Option<&str>) -> Result<Option<(Declared, Tool)>, ApiError> {
        let is_anthropic = self.schema_key == "input_schema";
        let fields = entry.payload();
        let schema = fields.get(self.schema_key);
        let kind = match entry.get("type").read::<Option<&str>>()? {
            None if is_anthropic => Kind::Function,
            // That is Anthropic's word for a function.
            Some("custom") if is_anthropic && fields.value["format"].is_null() => Kind::Function,
            Some("function") => Kind::Function,
            Some("custom") => Kind::Custom,
            Some(TOOL_SEARCH) if fields.value["execution"] == "client" => Kind::Search,
            Some(TOOL_SEARCH) => return Ok(None),
            Some(kind) if PROPRIETARY.iter().any(|start| kind.starts_with(start)) => {
                let problem = format!("Only its maker's models know \"{kind:.64}\". Declare it with a schema instead.");
                return Err(ApiError::invalid(entry.get("type").path, problem));
            }
            // With a schema, the type is more likely a misspelling.
            Some(_) if schema.value.is_null() && entry.value["function"].is_null() => return Ok(None),
            _ => return Err(entry.get("type").is_not("\"function\", \"custom\" or \"namespace\"")),
        };
        let Heading { name, description, strict } = match kind {
            Kind::Search => {
                Heading { name: TOOL_SEARCH.into(), description: fields.get("description").read()?, strict: None }
            }
            _ => fields.read()?,
        };
        let description = description.unwrap_or_default();
        let tool = if kind == Kind::Custom {
            custom::function(&name, description, &fields.get("format"))?
        } else {
            let is_object = schema.value.is_object() && schema.value["type"].as_str().is_none_or(|it| it == "object");
            if is_anthropic && !is_object {
                return Err(ApiError::invalid(schema.path, "It must be the schema of an object."));
            }
            let parameters = schema.read::<Option<Map<String, Value>>>()?.map(|schema| Value::from(schema).to_string());
            let mut tool = Tool::new(&name, description, parameters.unwrap_or_default());
            tool.strict = strict.unwrap_or(false);
            tool
        };
        Ok(Some((Declared { kind, namespace: namespace.map(String::from), name }, tool)))
    }

    /// Adds a tool, and gives its flat name.
    fn insert(&mut self, declared: Declared, mut tool: Tool) -> String {
        let key = key(declared.namespace.as_deref(), &declared.name);
        tool.name = self.flat_name(declared.namespace.as_deref(), &declared.name);
        if let Some(&index) = self.by_name.get(&key) {
            self.hidden.remove(&tool.name);
            self.tools[index] = (declared, tool);
            return self.tools[index].1.name.clone();
        }
        while self.by_flat_name.contains_key(&tool.name) {
            tool.name += &format!("_{}", self.tools.len());
        }
        let flat_name = tool.name.clone();
        self.by_name.insert(key, self.tools.len());
        self.by_flat_name.insert(flat_name.clone(), self.tools.len());
        self.tools.push((declared, tool));
        flat_name
    }

    /// What the model calls a tool, whether or not it is still declared.
    pub fn flat_name(&self, namespace: Option<&str>, name: &str) -> String {
        let key = key(namespace, name);
        match (self.by_name.get(&key), key.0.as_str()) {
            (Some(&index), _) => self.tools[index].1.name.clone(),
            (None, "") => name.into(),
            (None, namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        }
    }

    /// The flat name of the tool that is named at `path`. Its namespace may be left out if no other has the name.
    pub fn choose(&self, path: &str, namespace: Option<&str>, name: Option<&str>) -> Result<String, ApiError> {
        let name = name.ok_or_else(|| ApiError::invalid(format!("{path}.name"), "This field is required."))?;
        let flat_name = self.flat_name(namespace, name);
        if self.by_flat_name.contains_key(&flat_name) {
            return Ok(flat_name);
        }
        let namesakes = Vec::from_iter(self.tools.iter().filter(|(declared, _)| declared.name == name));
        let problem = match namesakes[..] {
            [(_, tool)] if namespace.is_none() => return Ok(tool.name.clone()),
            [_, _, ..] if namespace.is_none() => "is in several namespaces",
            _ => "is not among the tools that the model can call",
        };
        Err(ApiError::invalid("tool_choice", format!("It names \"{name:.64}\", which {problem}.")))
    }

    /// The flat names of a namespace's tools.
    pub fn members(&self, namespace: &str) -> impl Iterator<Item = String> {
        let members = self.tools.iter().filter(move |(declared, _)| declared.namespace.as_deref() == Some(namespace));
        members.map(|(_, tool)| tool.name.clone())
    }

    /// Shows a tool to the model, or stops doing so.
    pub fn set_shown(&mut self, flat_name: &str, is_shown: bool) {
        if is_shown {
            self.hidden.remove(flat_name);
        } else {
            self.hidden.insert(flat_name.into());
        }
    }

    /// The functions that the model is shown.
    pub fn functions(&self) -> Vec<Tool> {
        self.tools.iter().map(|(_, tool)| tool).filter(|tool| !self.hidden.contains(&tool.name)).cloned().collect()
    }

    /// The tool that the model has called.
    pub fn called(&self, flat_name: String) -> Declared {
        match self.by_flat_name.get(&flat_name) {
            Some(&index) => self.tools[index].0.clone(),
            None => Declared { kind: Kind::Function, namespace: None, name: flat_name },
        }
    }
}

fn key(namespace: Option<&str>, name: &str) -> (String, String) {
    (namespace.filter(|&namespace| namespace != DEFAULT_NAMESPACE).unwrap_or_default().into(), name.into())
}
