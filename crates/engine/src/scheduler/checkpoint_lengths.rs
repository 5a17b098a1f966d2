//! Where in a prompt checkpoints are likely to be wanted.

use ingle_graph::PAGE_TOKENS;
use ingle_text::Token;

/// A checkpoint takes memory, and a recurrent model's ends a step. So none is made this soon after another.
const NEAR: usize = PAGE_TOKENS;
/// What a template puts after the last message is no longer than this.
const OPENING: usize = 16;
/// A long prompt has a checkpoint this far from its end, and each one before that is four times as far.
const FIRST_INTERVAL: usize = 256;

/// The lengths after `start` at which to make checkpoints of `prompt`, ascending. `divergences` are where it diverges
/// from other prompts, and `control_tokens` are the control tokens in order.
///
/// Control tokens tell where messages lie, whatever the template. The first among the last few tokens ends the last
/// message, and the next turn may have other tokens from there on. The one before it starts that message, which may be
/// edited. The first after a long stretch ends the system prompt and the tools, which other conversations share.
/// The last token is left out, since its logits are wanted again by every reply to this prompt.
pub fn checkpoint_lengths(
    prompt: &[Token],
    start: usize,
    divergences: &[usize],
    control_tokens: &[Token],
) -> Vec<usize> {
    let last = prompt.len() - 1;
    if last <= start {
        return Vec::new();
    }
    let is_control = |&position: &usize| control_tokens.binary_search(&prompt[position]).is_ok();
    let opening = opening(prompt, control_tokens);
    let message = last_message(&prompt[..opening.unwrap_or(last)], control_tokens);
    let distances = std::iter::successors(Some(FIRST_INTERVAL), |distance| Some(4 * distance));
    let intervals = distances.take_while(|distance| start + distance + distance / 2 <= last);

    let mut checkpoint_lengths = Vec::from_iter(intervals.map(|distance| last - distance));
    checkpoint_lengths.extend(divergences.iter().copied().chain(opening).chain(message));
    if let Some(instructions) = (FIRST_INTERVAL..last).find(is_control)
        && checkpoint_lengths.iter().all(|other| other.abs_diff(instructions) >= NEAR)
    {
        checkpoint_lengths.push(instructions);
    }
    checkpoint_lengths.sort_unstable();
    let mut previous = start;
    checkpoint_lengths.retain(|&length| {
        let is_kept = (previous + NEAR..last).contains(&length);
        if is_kept {
            previous = length;
        }
        is_kept
    });
    checkpoint_lengths.push(last);
    checkpoint_lengths
}

/// The prompt's messages, which a next turn has too: all before its opening of the reply or, in plain text, before its
/// last token, which may merge with what follows.
pub fn messages<'a>(prompt: &'a [Token], control_tokens: &[Token]) -> &'a [Token] {
    &prompt[..opening(prompt, control_tokens).unwrap_or(prompt.len() - 1)]
}

/// Where the last of some `messages` starts: after the last control token.
pub fn last_message(messages: &[Token], control_tokens: &[Token]) -> Option<usize> {
    messages.iter().rposition(|token| control_tokens.binary_search(token).is_ok()).map(|position| position + 1)
}

/// The position of the control token that ends the prompt's last message.
fn opening(prompt: &[Token], control_tokens: &[Token]) -> Option<usize> {
    let mut positions = prompt.len().saturating_sub(OPENING)..prompt.len() - 1;
    positions.find(|&position| control_tokens.binary_search(&prompt[position]).is_ok())
}

#[test]
fn checkpoints_lie_around_the_last_message_where_prompts_part_and_ever_closer_towards_the_end() {
    let mut prompt = vec![0; 10_001];
    [100, 3_000, 9_900, 9_902, 9_990, 9_992].into_iter().for_each(|position| prompt[position] = 7);
    assert_eq!(checkpoint_lengths(&prompt, 0, &[500], &[7]), [500, 3_000, 5_904, 8_976, 9_744, 9_903, 9_990, 10_000]);
    assert_eq!(
        checkpoint_lengths(&prompt, 9_900, &[9_900], &[7]),
        [9_990, 10_000],
        "the message starts just after a checkpoint"
    );
    assert!(checkpoint_lengths(&prompt, 10_000, &[], &[7]).is_empty());
}
