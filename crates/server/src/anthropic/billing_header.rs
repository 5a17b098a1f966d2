//! Drops the line that Claude Code addresses to Anthropic's servers, at the start of its system prompt.
//!
//! The line differs between runs, so it would keep them from sharing any of the cached prompt. Gateways pass it on in
//! OpenAI's APIs too, joined to the text after it.

use ingle::{Message, Part};

const NAME: &str = "x-anthropic-billing-header:";

/// What follows the header and its `key=value;` fields, or all of `text` if it starts with none.
pub fn strip(text: &str) -> &str {
    let Some(mut rest) = text.strip_prefix(NAME) else { return text };
    loop {
        rest = rest.trim_start_matches(' ');
        let (field, after) = rest.split_at(rest.find(|c: char| c == ';' || c.is_whitespace()).unwrap_or(rest.len()));
        if !field.contains('=') {
            return rest.trim_start();
        }
        rest = after.strip_prefix(';').unwrap_or(after);
    }
}

/// Removes the header from the start of a system or developer message.
pub fn remove(message: &mut Message) {
    if matches!(message.role.as_str(), "system" | "developer")
        && let Some(Part::Text(text)) = message.content.first_mut()
    {
        text.drain(..text.len() - strip(text).len());
    }
}

#[test]
fn only_the_header_goes_however_it_is_joined_to_the_prompt() {
    let header = "x-anthropic-billing-header: cc_version=2.1.358.79a; cc_entrypoint=cli; cch=1f0a2;";
    for gap in ["", " ", "\n", "\r\n\r\n"] {
        assert_eq!(strip(&[header, gap, "Keep a=1; always."].concat()), "Keep a=1; always.");
    }
    assert_eq!([strip(header), strip(header.trim_end_matches(';'))], ["", ""]);
    assert_eq!(strip(&[header, "\na=1;"].concat()), "a=1;");
    let quoted = ["Explain ", header].concat();
    assert_eq!(strip(&quoted), quoted);
}
