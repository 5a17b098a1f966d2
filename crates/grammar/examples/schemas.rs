//! Tries schemas on instances that are known to be valid or not.
//!
//! `cargo run --release -p ingle-grammar --example schemas -- FILE...`, where a file holds one case or a list of them, as
//! those of JSONSchemaBench's MaskBench and of the JSON Schema Test Suite do: `{"schema": …, "tests": [{"data": …, "valid": …}]}`.
//!
//! Each instance is tried as a reply, and as a tool's argument, whose keys may come in any order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ingle_grammar::{Calls, Constraint, Error, Matcher, Vocabulary};
use ingle_text::{CallForm, Tokenizer, Tool, ranked_metadata};
use serde_json::Value;

#[derive(Default)]
struct Outcomes(BTreeMap<&'static str, usize>);

impl Outcomes {
    fn count(&mut self, outcome: &'static str) {
        *self.0.entry(outcome).or_default() += 1;
    }

    fn report(&mut self, outcome: &'static str, file: &str, detail: impl ToString) {
        self.count(outcome);
        eprintln!("{outcome}: {file}: {:.300}", detail.to_string());
    }
}

/// The constraints that one schema gives.
struct Constraints {
    relaxed: Constraint,
    /// Absent if the schema cannot be enforced whole.
    strict: Option<Constraint>,
    /// A call of a tool whose arguments have the schema.
    call: Constraint,
}

/// Whether `text` can be written under `constraint`, in a vocabulary of bytes.
fn can_write(constraint: &Constraint, vocabulary: &Vocabulary, text: &str) -> Result<bool, Error> {
    let mut matcher = Matcher::new(constraint, vocabulary)?;
    match text.bytes().map(u32::from).chain([256]).try_for_each(|token| matcher.accept(token)) {
        Ok(()) => Ok(true),
        Err(Error::Forbidden(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

fn try_case(case: &Value, file: &str, vocabulary: &Vocabulary, outcomes: &mut Outcomes) {
    let schema = case["schema"].to_string();
    outcomes.count("schemas");
    let started = Instant::now();
    let relaxed = match Constraint::relaxed_json_schema(&schema) {
        Ok(relaxed) => relaxed,
        Err(error) => return outcomes.report("schemas refused", file, error),
    };
    if started.elapsed().as_secs() >= 1 {
        outcomes.report("schemas that took over a second", file, started.elapsed().as_secs_f32());
    }
    let strict = Constraint::json_schema(&schema);
    match &strict {
        Ok(_) => outcomes.count("schemas enforced whole"),
        Err(error) => outcomes.report("schemas enforced in part", file, error),
    }
    let mut open = case["schema"].clone();
    if let Some(keywords) = open.as_object_mut() {
        keywords.entry("additionalProperties").or_insert(true.into());
    }
    let tools = [Tool::new("f", "", open.to_string())];
    let call = Constraint::calls(Calls { form: &CallForm::LLAMA, tools: &tools, parallel: false });
    let call = call.expect("a tool that is not strict is never refused");
    let constraints = Constraints { relaxed, strict: strict.ok(), call };

    for test in case["tests"].as_array().into_iter().flatten() {
        if let Err(error) = try_instance(test, &constraints, file, vocabulary, outcomes) {
            outcomes.report("instances that went past a limit", file, error);
        }
    }
}

fn try_instance(
    test: &Value,
    Constraints { relaxed, strict, call }: &Constraints,
    file: &str,
    vocabulary: &Vocabulary,
    outcomes: &mut Outcomes,
) -> Result<(), Error> {
    let text = test["data"].to_string();
    let is_written = can_write(relaxed, vocabulary, &text)?;
    let is_argument = || can_write(call, vocabulary, &format!(r#"{{"name": "f", "parameters": {text}}}"#));
    let passes_strict = || strict.as_ref().map_or(Ok(false), |strict| can_write(strict, vocabulary, &text));
    match (test["valid"] == true, is_written, relaxed.check(&text)) {
        (true, true, Ok(())) => outcomes.count("valid instances written"),
        (true, true, Err(error)) => outcomes.report("valid instances that fail the check", file, error),
        (true, false, _) if is_argument()? => outcomes.count("valid instances written only with keys in any order"),
        (true, false, _) => outcomes.report("valid instances forbidden", file, text),
        (false, false, _) => outcomes.count("invalid instances forbidden"),
        (false, true, _) if passes_strict()? => {
            outcomes.report(
                "invalid instances passed by a strict schema",
                file,
                format!("{} {text}", test["python_error"]),
            );
        }
        (false, true, Err(_)) => outcomes.count("invalid instances caught by the check"),
        (false, true, Ok(())) => {
            outcomes.report("invalid instances passed", file, format!("{} {text}", test["python_error"]))
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bytes = Vec::from_iter(0..=u8::MAX);
    let mut metadata = ranked_metadata(&Vec::from_iter(bytes.chunks(1)), 0);
    let tokens = [metadata.require::<&[String]>("tokenizer.ggml.tokens")?, &["</s>".into()]].concat();
    metadata.set("tokenizer.ggml.token_type", [vec![1; 256], vec![3]].concat());
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.eos_token_id", 256_u32);
    let vocabulary = Vocabulary::new(&Arc::new(Tokenizer::from_gguf(&metadata)?), 257);

    let mut outcomes = Outcomes::default();
    for file in std::env::args().skip(1) {
        match serde_json::from_str(&std::fs::read_to_string(&file)?) {
            Ok(Value::Array(cases)) => cases.iter().for_each(|case| try_case(case, &file, &vocabulary, &mut outcomes)),
            Ok(case) => try_case(&case, &file, &vocabulary, &mut outcomes),
            Err(error) => outcomes.report("files that are not JSON", &file, error),
        }
    }
    outcomes.0.iter().for_each(|(outcome, count)| println!("{count:6} {outcome}"));
    Ok(())
}
