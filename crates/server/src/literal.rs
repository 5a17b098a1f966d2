//! Types for the reply fields that always have the same text, such as `"object": "list"`.

use serde::{Serialize, Serializer};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

macro_rules! literals {
    ($($name:ident = $text:literal;)+) => {$(
        #[doc = concat!("The JSON string `", $text, "`.")]
        #[derive(Clone, Copy)]
        pub struct $name;

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str($text)
            }
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some([$text])).into()
            }
        }

        impl ToSchema for $name {}
    )+};
}

literals! {
    AssistantRole = "assistant";
    DurationType = "duration";
    EmbeddingObject = "embedding";
    ErrorType = "error";
    ListObject = "list";
    MessageType = "message";
    ModelObject = "model";
    OkStatus = "ok";
    ResponseObject = "response";
}
