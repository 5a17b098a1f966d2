//! Shows each value that a model computes on its way through a prompt.

use ingle_graph::{Backend, Limits, Step, Task};
use ingle_text::EncodeOptions;

use crate::{Error, Pattern, Subject, pages::Pages};

/// The longest prompt, which runs as one step.
const MAX_TOKENS: usize = 1 << 13;

/// Runs `prompt` through the unfused graph. `watch` gets the name, the shape (rows, then columns) and the values of
/// each node that `filter` matches. There is a row for each token, and after the last attention only for the last.
pub fn trace(
    subject: &Subject,
    backend: &dyn Backend,
    prompt: &str,
    filter: &Pattern,
    mut watch: impl FnMut(&str, [usize; 2], &[f32]),
) -> Result<(), Error> {
    let tokens = subject.tokenizer.encode(prompt, EncodeOptions { add_special: true, parse_special: true });
    if !(1..=MAX_TOKENS).contains(&tokens.len()) {
        return Err(Error::TraceLength { tokens: tokens.len(), most: MAX_TOKENS });
    }
    subject.check_length(tokens.len())?;
    subject.check_tokens(&tokens)?;
    let graph = &subject.model.graph;
    let mut step = Step::default();
    if !graph.values.iter().any(|value| filter.matches(&value.name)) {
        tracing::warn!("The filter \"{filter}\" matches no node.");
    }
    Pages::new(graph, 0, tokens.len(), tokens.len()).push(&mut step, &tokens, 0, 1);
    let mut observer = |value: ingle_graph::Value, elements: &[f32]| {
        let info = &graph.values[value.0];
        if filter.matches(&info.name) {
            watch(&info.name, [step.count(info.rows), info.width], elements);
        }
    };
    let program = &mut *backend.compile(graph, Limits { tokens: tokens.len(), outputs: 1 })?;
    Ok(Task::start(program, &graph.main().name, step.clone(), &[])?.observe(program, &mut observer)?)
}
