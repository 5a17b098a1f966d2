//! Puts operations together into an OpenAPI document. Their schemas are derived from the types that handlers read and
//! write.

use std::collections::BTreeMap;

use utoipa::{
    ToSchema,
    openapi::{
        self, ArrayBuilder, Components, Content, HttpMethod, Object, OneOfBuilder, Paths, Ref, RefOr, Required,
        ResponseBuilder, Schema, Type,
        path::{OperationBuilder, Parameter, ParameterBuilder, ParameterIn},
        request_body::RequestBodyBuilder,
    },
};

use crate::{
    Dialect,
    error_body::{AnthropicError, NativeError, OllamaError, OpenAiError},
};

const JSON: &str = "application/json";

/// The tag of the operations that need no key.
pub const OPEN: &str = "Without a key";

/// A body's schema, with the named schemas that it refers to.
#[derive(Clone)]
pub struct BodySchema {
    schema: RefOr<Schema>,
    components: Vec<(String, RefOr<Schema>)>,
}

/// The schema of `T`, under the type's name.
pub fn schema<T: ToSchema>() -> BodySchema {
    let mut components = Vec::new();
    T::schemas(&mut components);
    BodySchema { schema: T::schema(), components }.with_name(&T::name())
}

/// The schema of `T`, an instance of a generic type, under `name`. utoipa leaves out the schema of its `Argument`.
pub fn instance<T: ToSchema, Argument: ToSchema>(name: &str) -> BodySchema {
    let mut components = schema::<Argument>().components;
    T::schemas(&mut components);
    BodySchema { schema: T::schema(), components }.with_name(name)
}

impl BodySchema {
    /// The schema of any value of one type, such as a text.
    pub fn any(kind: Type) -> Self {
        Self { schema: Object::with_type(kind).into(), components: Vec::new() }
    }

    /// The schema of a list of such bodies.
    pub fn list(self) -> Self {
        Self { schema: ArrayBuilder::new().items(self.schema).into(), components: self.components }
    }

    /// The schema of a body that is this or `other`.
    pub fn or(mut self, other: Self) -> Self {
        self.components.extend(other.components);
        Self { schema: OneOfBuilder::new().item(self.schema).item(other.schema).into(), components: self.components }
    }

    fn with_name(mut self, name: &str) -> Self {
        self.components.push((name.into(), self.schema));
        Self { schema: Ref::from_schema_name(name).into(), components: self.components }
    }
}

/// What a route takes and gives. Unless it deletes, it is a POST if it takes a body, and otherwise a GET.
pub struct Operation {
    tag: &'static str,
    summary: &'static str,
    deletes: bool,
    parameters: Vec<Parameter>,
    /// The request's media type and schema.
    request: Option<(&'static str, BodySchema)>,
    /// Each reply's media type and schema.
    replies: Vec<(&'static str, BodySchema)>,
}

impl Operation {
    pub fn new(tag: &'static str, summary: &'static str) -> Self {
        Self { tag, summary, deletes: false, parameters: Vec::new(), request: None, replies: Vec::new() }
    }

    /// Adds a string parameter. It is required if it is a part of the path.
    pub fn parameter(mut self, name: &str, place: ParameterIn) -> Self {
        let required = if place == ParameterIn::Path { Required::True } else { Required::False };
        let parameter = ParameterBuilder::new().name(name).parameter_in(place).required(required);
        self.parameters.push(parameter.schema(Some(Object::with_type(Type::String))).build());
        self
    }

    pub fn deletes(self) -> Self {
        Self { deletes: true, ..self }
    }

    /// Sets the request's JSON body.
    pub fn takes(self, body: BodySchema) -> Self {
        Self { request: Some((JSON, body)), ..self }
    }

    /// Sets the request's multipart form.
    pub fn takes_form(self, form: BodySchema) -> Self {
        Self { request: Some(("multipart/form-data", form)), ..self }
    }

    /// Adds a JSON reply.
    pub fn gives(self, body: BodySchema) -> Self {
        self.reply(JSON, body)
    }

    /// Adds a reply that is a text of this media type.
    pub fn gives_text(self, media_type: &'static str) -> Self {
        self.reply(media_type, BodySchema::any(Type::String))
    }

    /// Adds a reply of server-sent events, each with this data.
    pub fn streams(self, event: BodySchema) -> Self {
        self.reply("text/event-stream", event)
    }

    /// Adds a reply that has a line of this JSON for each event.
    pub fn streams_lines(self, line: BodySchema) -> Self {
        self.reply("application/x-ndjson", line)
    }

    fn reply(mut self, media_type: &'static str, body: BodySchema) -> Self {
        self.replies.push((media_type, body));
        self
    }
}

/// The paths and schemas of an OpenAPI document so far.
#[derive(Default)]
pub struct Document {
    paths: Paths,
    schemas: BTreeMap<String, RefOr<Schema>>,
}

impl Document {
    /// Describes an operation that is served at each of `paths`.
    pub fn add(&mut self, paths: &[&str], operation: Operation) {
        for path in paths {
            let (method, verb) = match operation.request {
                _ if operation.deletes => (HttpMethod::Delete, "delete"),
                Some(_) => (HttpMethod::Post, "post"),
                None => (HttpMethod::Get, "get"),
            };
            let name = path.replace(['{', '}'], "").replace(['/', '-', '.'], "_");
            let id = format!("{verb}{name}");
            let described = self.describe(&operation, Dialect::of(path)).operation_id(Some(id));
            self.paths.add_path_operation(path, vec![method], described);
        }
    }

    pub fn finish(self) -> (Paths, Components) {
        let mut components = Components::new();
        components.schemas.extend(self.schemas);
        (self.paths, components)
    }

    fn describe(&mut self, operation: &Operation, dialect: Dialect) -> OperationBuilder {
        let mut reply =
            ResponseBuilder::new().description("The reply. A stream's schema is that of each event's data.");
        for (media_type, body) in &operation.replies {
            reply = reply.content(*media_type, self.content(body));
        }
        let error = match dialect {
            Dialect::OpenAi => schema::<OpenAiError>(),
            Dialect::Anthropic => schema::<AnthropicError>(),
            Dialect::Native => schema::<NativeError>(),
            Dialect::Ollama => schema::<OllamaError>(),
        };
        let failure = ResponseBuilder::new().description("A refusal or a failure.").content(JSON, self.content(&error));

        let mut described = OperationBuilder::new()
            .tag(operation.tag)
            .summary(Some(operation.summary))
            .response("200", reply)
            .response("default", failure);
        for parameter in &operation.parameters {
            described = described.parameter(parameter.clone());
        }
        if let Some((media_type, body)) = &operation.request {
            let request = RequestBodyBuilder::new().required(Some(Required::True));
            described = described.request_body(Some(request.content(*media_type, self.content(body)).build()));
        }
        if operation.tag == OPEN {
            described = described.securities(Some(Vec::<openapi::SecurityRequirement>::new()));
        }
        described
    }

    /// Adds the schemas that `body` refers to, and gives its Media Type Object.
    fn content(&mut self, body: &BodySchema) -> Content {
        for (name, schema) in &body.components {
            let known = self.schemas.entry(name.clone()).or_insert_with(|| schema.clone());
            debug_assert!(known == schema, "two types have the schema name {name}");
        }
        Content::new(Some(body.schema.clone()))
    }
}
