//! Constraints, tried through their masks on small made-up vocabularies.

mod arguments;
mod calls;
mod exactness;
mod family;
mod fixture;
mod forms;
mod gbnf;
mod instances;
mod matcher;
mod numbers;
mod recognizer;
mod regex;
mod schema;
mod thinking;
