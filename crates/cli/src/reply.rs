//! Prints a reply: its text to stdout, and its notes and timings to stderr.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use ingle::{Ending, Event, Reply, Scored, Tokenizer, Usage};
use ingle_server::ReasoningFormat;
use serde_json::json;

use crate::{compat::tool_in_use, output::note, terminal::Pane};

/// How a reply is printed.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Exactly as it was generated.
    Completion,
    /// With a line break at its end. Reasoning goes to stderr if it is separate, and else to stdout between tags.
    /// One that `is_rendered` is wrapped on a terminal, where its Markdown is shown as styles and its reasoning is dim.
    Answer { reasoning: ReasoningFormat, is_rendered: bool },
}

/// Prints a reply as it comes, and then its timings.
///
/// If its tokens have log probabilities, a line of JSON for each takes the place of the text.
pub fn stream(mut reply: Reply, layout: Layout) -> anyhow::Result<()> {
    let exact = layout == Layout::Completion;
    let shows_reasoning = matches!(layout, Layout::Answer { reasoning, .. } if reasoning != ReasoningFormat::Separate);
    let is_rendered = matches!(layout, Layout::Answer { is_rendered: true, .. });
    let mut answer_pane = Pane::for_answer().filter(|_| is_rendered);
    let mut thinking_pane = Pane::for_thinking().filter(|_| is_rendered);
    let mut out = io::stdout();
    let mut mid_line = false;
    let mut is_scored = false;
    let tokenizer = reply.tokenizer().clone();
    let end_line = |mid_line: &mut bool| match std::mem::take(mid_line) {
        true if !exact => writeln!(io::stdout()),
        true if io::stdout().is_terminal() => writeln!(io::stderr()),
        _ => Ok(()),
    };
    let mut is_thinking = false;
    for event in &mut reply {
        if !matches!(event, Ok(Event::Reasoning(_))) && std::mem::take(&mut is_thinking) {
            thinking_pane.iter_mut().for_each(Pane::settle);
            if shows_reasoning {
                writeln!(out, "\n</think>\n")?;
            } else {
                writeln!(io::stderr(), "\n")?;
            }
        }
        match event {
            Ok(Event::PromptToken(scored)) => writeln!(out, "{}", scored_line(&scored, true, &tokenizer))?,
            Ok(Event::Token(scored)) => {
                writeln!(out, "{}", scored_line(&scored, false, &tokenizer))?;
                is_scored = true;
            }
            Ok(Event::Text(_) | Event::Reasoning(_)) if is_scored => {}
            Ok(Event::Reasoning(text)) => {
                if shows_reasoning {
                    write!(out, "{}{text}", if is_thinking { "" } else { "<think>\n" })?;
                    out.flush()?;
                } else if let Some(pane) = &mut thinking_pane {
                    pane.push(&text)?;
                } else {
                    write!(io::stderr(), "{text}")?;
                }
                answer_pane.iter_mut().for_each(Pane::settle);
                is_thinking = true;
            }
            Ok(Event::Text(text)) => {
                match &mut answer_pane {
                    Some(pane) => pane.push(&text)?,
                    None => out.write_all(text.as_bytes()).and_then(|()| out.flush())?,
                }
                mid_line = !text.ends_with('\n');
            }
            other => {
                if exact
                    && !is_scored
                    && tool_in_use().is_some()
                    && let Ok(Event::End(ending)) = &other
                {
                    // As llama-completion ends a text.
                    writeln!(out, "{}\n", if *ending == Ending::Finished { " [end of text]\n" } else { "" })?;
                    mid_line = false;
                }
                end_line(&mut mid_line)?;
                answer_pane.iter_mut().for_each(Pane::settle);
                match other? {
                    Event::DroppedTurns(1) => note("[The context is full, so the oldest turn was dropped.]"),
                    Event::DroppedTurns(turns) => {
                        note(format!("[The context is full, so the {turns} oldest turns were dropped.]"))
                    }
                    Event::End(Ending::ContextFull) => {
                        note("[The reply was cut short because the context is full. Raise -c for more.]")
                    }
                    _ => {}
                }
            }
        }
    }
    note(timings(reply.usage()));
    Ok(())
}

fn scored_line(scored: &Scored, in_prompt: bool, tokenizer: &Tokenizer) -> serde_json::Value {
    let entry = |&(token, logprob): &(u32, f32)| {
        // By way of its shortest text, so that widening it adds no digits.
        let logprob = logprob.to_string().parse::<f64>().ok();
        json!({"token": token, "text": String::from_utf8_lossy(tokenizer.piece(token)), "logprob": logprob})
    };
    let mut line = entry(&(scored.token, scored.logprob));
    line["prompt"] = in_prompt.into();
    line["top"] = scored.top.iter().map(entry).collect();
    line
}

/// A reply's timings, in the lines that scripts look for in llama.cpp's log.
fn llama_cpps_timings(usage: Usage) -> String {
    let line = |label: &str, time: Duration, count: usize, unit: &str| {
        let ms = time.as_secs_f64() * 1e3;
        let is_timed = count > 0 && ms > 0.0;
        let each = if is_timed { ms / count as f64 } else { 0.0 };
        let rate = if is_timed { count as f64 * 1e3 / ms } else { 0.0 };
        let rates = format!("({each:8.2} ms per token, {rate:8.2} tokens per second)");
        format!("common_perf_print: {label:>11} time = {ms:10.2} ms / {count:5} {unit:6} {rates}")
    };
    let prefilled = usage.prompt_tokens - usage.reused_tokens;
    let decoded = usage.generated_tokens.saturating_sub(1);
    let lines = [
        line("prompt eval", usage.prompt_time, prefilled, "tokens"),
        line("eval", usage.generation_time, decoded, "runs"),
        line("total", usage.prompt_time + usage.generation_time, prefilled + decoded, "tokens"),
    ];
    lines.join("\n")
}

pub fn timings(usage: Usage) -> String {
    if tool_in_use().is_some() {
        return llama_cpps_timings(usage);
    }
    let rate = |tokens: usize, time: Duration| match time.is_zero() {
        true => String::new(),
        false => format!(" at {:.1}/s", tokens as f64 / time.as_secs_f64()),
    };
    let Usage { prompt_tokens, reused_tokens, generated_tokens, drafted_tokens, accepted_tokens, .. } = usage;
    let reused = if reused_tokens > 0 { format!(" ({reused_tokens} reused)") } else { String::new() };
    let prompt_rate = rate(prompt_tokens - reused_tokens, usage.prompt_time);
    let reply_rate = rate(generated_tokens.saturating_sub(1), usage.generation_time);
    let drafts = match drafted_tokens {
        0 => String::new(),
        _ => format!("; {accepted_tokens} of {drafted_tokens} draft tokens accepted"),
    };
    format!(
        "[prompt: {prompt_tokens} tokens{reused}{prompt_rate}; reply: {generated_tokens} tokens{reply_rate}{drafts}]"
    )
}
