//! Tells a conversation's next turn from a one-off request, even once its pages have been evicted.

use std::{
    collections::{HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use ingle_text::Token;

use super::pages::Salt;

/// How many of the latest prompts are remembered.
const REMEMBERED: usize = 4096;
/// How long after its latest turn a conversation is taken to go on.
const PAUSE: Duration = Duration::from_secs(30 * 60);

/// Says that a sequence continues an earlier one, which makes it likely to be continued in turn.
#[derive(Clone, Copy)]
pub struct Continuation {
    /// How many tokens it shares with the earlier prompt.
    pub shared: usize,
    /// How many of its tokens are messages, which the next turn will share.
    pub messages: usize,
    /// Where its last message starts, which may be edited.
    pub last_message: Option<usize>,
}

impl Continuation {
    /// Whether the conversation's next request is likely to go on after `length` tokens.
    pub fn may_resume_at(self, length: usize) -> bool {
        length >= self.messages || Some(length) == self.last_message
    }

    /// Until when what the sequence leaves now outranks whatever one-off requests leave.
    pub fn protected_until(self) -> Instant {
        Instant::now() + PAUSE
    }
}

/// Hashes of the latest prompts' messages. A collision would only protect some pages needlessly.
#[derive(Default)]
pub struct Conversations {
    hashes: HashSet<u64>,
    oldest_first: VecDeque<u64>,
}

impl Conversations {
    /// Remembers a prompt's `messages`, and says whether they go on from an earlier prompt's.
    pub fn observe(&mut self, salt: Salt, messages: &[Token]) -> Option<Continuation> {
        let mut hasher = DefaultHasher::new();
        salt.hash(&mut hasher);
        let mut hash = hasher.finish();
        let mut continuation = None;
        for (shared, &token) in messages.iter().enumerate() {
            if self.hashes.contains(&hash) {
                continuation = Some(Continuation { shared, messages: messages.len(), last_message: None });
            }
            hash = (hash.rotate_left(23) ^ u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        if !messages.is_empty() && self.hashes.insert(hash) {
            self.oldest_first.push_back(hash);
        }
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.hashes.remove(&oldest);
        }
        continuation
    }
}

#[test]
fn only_messages_that_extend_earlier_ones_under_the_same_salt_are_a_continuation() {
    let mut conversations = Conversations::default();
    let mut shared =
        |salt, messages: &[Token]| conversations.observe(Salt::Shared(salt), messages).map(|turn| turn.shared);
    assert_eq!([shared(0, &[1, 2, 3]), shared(0, &[1, 2, 3]), shared(0, &[1, 2, 4, 5])], [None; 3]);
    assert_eq!(
        [shared(0, &[1, 2, 3, 6]), shared(0, &[1, 2, 3, 6, 7]), shared(1, &[1, 2, 3, 8])],
        [Some(3), Some(4), None]
    );
}
