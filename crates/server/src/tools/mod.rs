//! The tools that the APIs declare, as the plain functions that a model calls.

mod custom;
mod declaration;
mod lark;

use std::collections::{HashMap, HashSet};

use ingle::Tool;
use serde_json::Value;

use self::declaration::{Definition, ToolDeclaration};
pub use self::{
    custom::{InputReader, arguments as custom_arguments},
    declaration::Declaration,
};
use crate::{ApiError, field::required, settings::at_most};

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

/// A tool as the client knows it, and as the model does.
#[derive(Debug)]
struct Listing {
    declared: Declared,
    /// The function that the model calls, under its flat name.
    function: Tool,
}

/// What tells tools apart. The default namespace is the empty one.
#[derive(Debug, Hash, PartialEq, Eq)]
struct QualifiedName {
    namespace: String,
    name: String,
}

impl QualifiedName {
    fn new(namespace: Option<&str>, name: &str) -> Self {
        let namespace = namespace.filter(|&namespace| namespace != DEFAULT_NAMESPACE).unwrap_or_default();
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// The tools of one request. The model knows each by a flat name, which has its namespace in it.
#[derive(Debug)]
pub struct Toolbox {
    /// Whether declarations are read as Anthropic's, and not as OpenAI's.
    is_anthropic: bool,
    tools: Vec<Listing>,
    /// Indices into `tools`, by flat name.
    by_flat_name: HashMap<String, usize>,
    /// Indices into `tools`, by namespace and name.
    by_name: HashMap<QualifiedName, usize>,
    /// The flat names of the tools that the model is not shown.
    hidden: HashSet<String>,
}

impl Toolbox {
    /// An empty toolbox for OpenAI's declarations.
    pub fn openai() -> Self {
        Self::new(false)
    }

    /// An empty toolbox for Anthropic's declarations.
    pub fn anthropic() -> Self {
        Self::new(true)
    }

    fn new(is_anthropic: bool) -> Self {
        Self {
            is_anthropic,
            tools: Vec::new(),
            by_flat_name: HashMap::new(),
            by_name: HashMap::new(),
            hidden: HashSet::new(),
        }
    }

    /// Adds a request's `tools`, among which none may come twice.
    pub fn declare_all(&mut self, list: &[Declaration]) -> Result<(), ApiError> {
        for (index, entry) in list.iter().enumerate() {
            for listing in self.read(&format!("tools[{index}]"), entry)? {
                let declared = &listing.declared;
                if self.by_name.contains_key(&QualifiedName::new(declared.namespace.as_deref(), &declared.name)) {
                    let problem = format!("It has two tools named \"{:.64}\". Give each its own name.", declared.name);
                    return Err(ApiError::invalid("tools", problem));
                }
                self.insert(listing);
            }
        }
        Ok(())
    }

    /// Adds what is declared in the course of a conversation, over any tool of the same name. Gives the flat names.
    pub fn declare(&mut self, path: &str, entry: &Declaration) -> Result<Vec<String>, ApiError> {
        let tools = self.read(path, entry)?;
        Ok(tools.into_iter().map(|listing| self.insert(listing)).collect())
    }

    fn read(&self, path: &str, entry: &Declaration) -> Result<Vec<Listing>, ApiError> {
        at_most(path, "or more tools", self.tools.len() + entry.tools.as_ref().map_or(1, Vec::len), MAX_TOOLS)?;
        if entry.tool.r#type.as_deref() != Some("namespace") {
            return Ok(Vec::from_iter(self.read_tool(path, &entry.tool, None)?));
        }
        let Definition { name, description, .. } = &entry.tool.inline;
        let name = required(name.as_deref(), path, "name")?;
        let mut tools = Vec::new();
        for (index, member) in entry.tools.iter().flatten().enumerate() {
            tools.extend(self.read_tool(&format!("{path}.tools[{index}]"), member, Some(name))?);
        }
        // A template has no place for a namespace's description, which may be long, so one tool carries it.
        if let Some(description) = description
            && !description.is_empty()
            && name != DEFAULT_NAMESPACE
            && let Some(first) = tools.first_mut()
        {
            first.function.description += &format!("\n\nAbout all {name} tools: {description}");
        }
        Ok(tools)
    }

    /// Reads one declaration. Gives nothing for a hosted tool, which only its maker's servers run.
    fn read_tool(
        &self,
        path: &str,
        entry: &ToolDeclaration,
        namespace: Option<&str>,
    ) -> Result<Option<Listing>, ApiError> {
        let refuse_type = |problem: String| Err(ApiError::invalid(format!("{path}.type"), problem));
        let (definition, path) = entry.definition(path);
        let schema = if self.is_anthropic { &definition.input_schema } else { &definition.parameters };
        let kind = match entry.r#type.as_deref() {
            None if self.is_anthropic => Kind::Function,
            // That is Anthropic's word for a function.
            Some("custom") if self.is_anthropic && definition.format.is_none() => Kind::Function,
            Some("function") => Kind::Function,
            Some("custom") => Kind::Custom,
            Some(TOOL_SEARCH) if definition.execution.as_deref() == Some("client") => Kind::Search,
            Some(TOOL_SEARCH) => return Ok(None),
            Some(kind) if PROPRIETARY.iter().any(|start| kind.starts_with(start)) => {
                return refuse_type(format!(
                    "Only its maker's models know \"{kind:.64}\". Declare it with a schema instead."
                ));
            }
            // With a schema, the type is more likely a misspelling.
            Some(_) if schema.is_none() && entry.function.is_none() => return Ok(None),
            other => {
                let given = Value::from(other).to_string();
                return refuse_type(format!(
                    r#"It is {given:.64}, but must be "function", "custom" or "namespace" here."#
                ));
            }
        };
        let name =
            if kind == Kind::Search { TOOL_SEARCH } else { required(definition.name.as_deref(), &path, "name")? };
        let description = definition.description.clone().unwrap_or_default();
        let function = if kind == Kind::Custom {
            custom::function(name, description, &format!("{path}.format"), definition.format.as_deref())?
        } else {
            let schema = schema.clone().map(Value::Object);
            let is_of_object = |schema: &Value| schema["type"].as_str().is_none_or(|kind| kind == "object");
            if self.is_anthropic && !schema.as_ref().is_some_and(is_of_object) {
                return Err(ApiError::invalid(format!("{path}.input_schema"), "It must be the schema of an object."));
            }
            let mut tool = Tool::new(name, description, schema.map(|schema| schema.to_string()).unwrap_or_default());
            tool.strict = kind == Kind::Function && definition.strict == Some(true);
            tool
        };
        let declared = Declared { kind, namespace: namespace.map(String::from), name: name.into() };
        Ok(Some(Listing { declared, function }))
    }

    /// Adds a tool, and gives its flat name.
    fn insert(&mut self, mut listing: Listing) -> String {
        let Declared { namespace, name, .. } = &listing.declared;
        let key = QualifiedName::new(namespace.as_deref(), name);
        let mut flat_name = self.flat_name(namespace.as_deref(), name);
        if let Some(&index) = self.by_name.get(&key) {
            self.hidden.remove(&flat_name);
            listing.function.name.clone_from(&flat_name);
            self.tools[index] = listing;
            return flat_name;
        }
        while self.by_flat_name.contains_key(&flat_name) {
            flat_name += &format!("_{}", self.tools.len());
        }
        listing.function.name.clone_from(&flat_name);
        self.by_name.insert(key, self.tools.len());
        self.by_flat_name.insert(flat_name.clone(), self.tools.len());
        self.tools.push(listing);
        flat_name
    }

    /// What the model calls a tool, whether or not it is still declared.
    pub fn flat_name(&self, namespace: Option<&str>, name: &str) -> String {
        let key = QualifiedName::new(namespace, name);
        match (self.by_name.get(&key), key.namespace.as_str()) {
            (Some(&index), _) => self.tools[index].function.name.clone(),
            (None, "") => name.into(),
            (None, namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        }
    }

    /// The flat name of the tool that `tool_choice` names. Its namespace may be left out if no other has the name.
    pub fn choose(&self, namespace: Option<&str>, name: &str) -> Result<String, ApiError> {
        let flat_name = self.flat_name(namespace, name);
        if self.by_flat_name.contains_key(&flat_name) {
            return Ok(flat_name);
        }
        let namesakes = Vec::from_iter(self.tools.iter().filter(|listing| listing.declared.name == name));
        let problem = match namesakes[..] {
            [only] if namespace.is_none() => return Ok(only.function.name.clone()),
            [_, _, ..] if namespace.is_none() => "is in several namespaces",
            _ => "is not among the tools that the model can call",
        };
        Err(ApiError::invalid("tool_choice", format!("It names \"{name:.64}\", which {problem}.")))
    }

    /// The flat names of a namespace's tools.
    pub fn members(&self, namespace: &str) -> impl Iterator<Item = String> {
        let members = self.tools.iter().filter(move |listing| listing.declared.namespace.as_deref() == Some(namespace));
        members.map(|listing| listing.function.name.clone())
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
        let functions = self.tools.iter().map(|listing| &listing.function);
        functions.filter(|function| !self.hidden.contains(&function.name)).cloned().collect()
    }

    /// The tool that the model has called.
    pub fn called(&self, flat_name: String) -> Declared {
        match self.by_flat_name.get(&flat_name) {
            Some(&index) => self.tools[index].declared.clone(),
            None => Declared { kind: Kind::Function, namespace: None, name: flat_name },
        }
    }
}
