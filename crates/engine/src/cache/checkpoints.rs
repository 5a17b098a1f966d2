//! The places in earlier sequences from which a windowed or recurrent model can go on, and which of them to keep.

use std::time::Instant;

use ingle_graph::PAGE_TOKENS;
use ingle_text::Token;

use super::{
    hybrid::{HybridPools, HybridState, Layers},
    page_table::PageTable,
    pages::{Claim, PageAllocator, PageCopy, PageId, Salt, common_prefix},
};

/// The bounds on how many checkpoints are kept, unless the user sets that.
pub const MIN_CHECKPOINTS: usize = 6;
pub const MAX_CHECKPOINTS: usize = 128;
/// There are usually as many checkpoints as fit in this many bytes, and at most so many.
const USUAL_BYTES: usize = 512 << 20;
const MAX_USUAL: usize = 32;

/// Names a sequence group: sequences that follow from one another, as a search's beams or a request's drafts do.
pub type GroupId = u64;

/// A prefix from which a windowed or recurrent model can resume.
pub struct Checkpoint {
    pub salt: Salt,
    pub tokens: Vec<Token>,
    pub hybrid: HybridState,
    /// The page of its last token. Those before it are found as any full page is.
    last_page: Claim,
    /// The sequence group that needs the checkpoint, which is meanwhile outside the budget.
    group: Option<GroupId>,
    /// [`Checkpoints::made`] when it was made or last used.
    used: u64,
    /// Until when it outranks those of one-off requests, if a conversation's next turn may go on from it.
    protected_until: Option<Instant>,
}

impl Checkpoint {
    /// The page of the checkpoint's last token, unless that has been evicted.
    pub fn last_page(&self, allocator: &PageAllocator) -> Option<PageId> {
        allocator.claimed(self.last_page)
    }

    fn release(self, allocator: &mut PageAllocator, pools: &mut HybridPools) {
        allocator.disclaim(self.last_page);
        pools.release(self.hybrid);
    }

    fn starts(&self, salt: Salt, tokens: &[Token]) -> bool {
        // The last token tells most apart at once, however long they start alike.
        tokens.get(self.tokens.len() - 1) == self.tokens.last() && self.salt == salt && tokens.starts_with(&self.tokens)
    }
}

/// Where a sequence can start.
#[derive(Clone, Copy, Default)]
pub struct Start {
    /// How many tokens need not be computed.
    pub length: usize,
    /// The page that holds the reused tokens after the full pages.
    pub tail: Option<PageId>,
    pub checkpoint: Option<usize>,
}

/// A cache's checkpoints. They hold claims on the allocator's pages, and references into the pools.
pub struct Checkpoints {
    /// Every checkpoint, shortest first.
    list: Vec<Checkpoint>,
    /// How many are kept, besides those of sequence groups.
    pub most: usize,
    made: u64,
}

impl Layers {
    /// How many checkpoints a cache keeps until it is given limits, and how many a GPU reserves memory for.
    pub(super) fn usual_checkpoints(self, context: usize) -> usize {
        (USUAL_BYTES / self.checkpoint_bytes(context).max(1)).clamp(MIN_CHECKPOINTS, MAX_USUAL)
    }

    /// The states, or windows, to reserve for `parallel` replies and for `checkpoints`. A draft takes a second one.
    pub fn max_hybrid_states(self, context: usize, parallel: usize, checkpoints: Option<usize>) -> usize {
        // Each checkpoint ends at a position of its own.
        2 * parallel + checkpoints.unwrap_or(self.usual_checkpoints(context) + parallel - 1).min(context)
    }
}

impl Checkpoints {
    pub fn new(most: usize) -> Self {
        Self { list: Vec::new(), most, made: 0 }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// The checkpoints on the way to `tokens`, shortest first.
    pub fn before<'a>(&'a self, salt: Salt, tokens: &'a [Token]) -> impl DoubleEndedIterator<Item = &'a Checkpoint> {
        self.list.iter().filter(move |checkpoint| checkpoint.starts(salt, tokens))
    }

    /// The most of `tokens` that any checkpoint starts with.
    pub fn agreement(&self, salt: Salt, tokens: &[Token]) -> usize {
        let own = self.list.iter().filter(|checkpoint| checkpoint.salt == salt);
        own.map(|checkpoint| common_prefix(&checkpoint.tokens, tokens)).max().unwrap_or(0)
    }

    /// The checkpoint that covers the most of `tokens`, of which `shared` full pages are at hand.
    pub fn find(
        &self,
        salt: Salt,
        tokens: &[Token],
        shared: usize,
        allocator: &PageAllocator,
        layers: Layers,
    ) -> Start {
        let own = self.list.iter().enumerate().filter(|(_, checkpoint)| checkpoint.salt == salt);
        let starts = own.filter_map(|(index, checkpoint)| {
            let common = common_prefix(&checkpoint.tokens, tokens);
            let kept = checkpoint.tokens.len();
            let full = shared.min(common / PAGE_TOKENS);
            let has_tail = full == kept / PAGE_TOKENS && common > full * PAGE_TOKENS;
            let tail = if has_tail { allocator.claimed(checkpoint.last_page) } else { None };
            let length = if tail.is_some() { common } else { full * PAGE_TOKENS };
            let serves = length > 0 && layers.serves(kept, checkpoint.hybrid.first_page, length);
            serves.then_some(Start { length, tail, checkpoint: Some(index) })
        });
        starts.max_by_key(|start| start.length).unwrap_or_default()
    }

    /// Gives `page_table`, which has its pages, the rest of what it takes to go on from a checkpoint.
    pub fn follow(
        &mut self,
        index: usize,
        length: usize,
        page_table: &mut PageTable,
        copies: &mut Vec<PageCopy>,
        allocator: &mut PageAllocator,
        pools: &mut HybridPools,
    ) {
        let checkpoint = &mut self.list[index];
        page_table.hybrid = pools.fork(&checkpoint.hybrid, length, copies);
        checkpoint.used = self.made;
        if length == checkpoint.tokens.len() {
            // The follower's page will last longer.
            let claim = allocator.claim(page_table.pages[(length - 1) / PAGE_TOKENS]);
            allocator.disclaim(std::mem::replace(&mut checkpoint.last_page, claim));
        }
    }

    /// Remembers the place after `tokens`, which `page_table` has reached. Nothing is copied.
    pub fn add(
        &mut self,
        tokens: &[Token],
        page_table: &PageTable,
        group: Option<GroupId>,
        allocator: &mut PageAllocator,
        pools: &mut HybridPools,
    ) {
        if !tokens.is_empty() && !pools.layers.is_full_attention() {
            let hybrid = pools.share(&page_table.hybrid, tokens.len());
            let last_page = allocator.claim(page_table.pages[(tokens.len() - 1) / PAGE_TOKENS]);
            let salt = page_table.salt;
            let protected_until = match page_table.continuation {
                Some(turn) if turn.may_resume_at(tokens.len()) => Some(turn.protected_until()),
                _ => None,
            };
            let new = Checkpoint { salt, tokens: tokens.into(), hybrid, last_page, group, used: 0, protected_until };
            self.insert(new, allocator, pools);
        }
    }

    fn insert(&mut self, mut new: Checkpoint, allocator: &mut PageAllocator, pools: &mut HybridPools) {
        self.tidy(allocator, pools);
        // A window that still reaches the start serves every place before it.
        let serves_all = !pools.layers.is_recurrent() && new.hybrid.first_page == 0;
        self.remove(allocator, pools, |old| {
            old.group == new.group
                && (serves_all || old.tokens.len() == new.tokens.len())
                && old.starts(new.salt, &new.tokens)
        });
        let Self { list, most, made } = self;
        *made += u64::from(new.group.is_none());
        new.used = *made;
        list.insert(list.partition_point(|old| old.tokens.len() <= new.tokens.len()), new);
        if list.iter().filter(|checkpoint| checkpoint.group.is_none()).count() > *most {
            self.evict(allocator, pools);
        }
    }

    /// Drops the checkpoint that is worth least, unless all are those of sequence groups.
    pub fn evict(&mut self, allocator: &mut PageAllocator, pools: &mut HybridPools) -> bool {
        let Some(index) = self.least_worth() else { return false };
        self.list.remove(index).release(allocator, pools);
        true
    }

    /// Ends the protection of the checkpoints from a conversation's earlier turns, which start with `messages` or lie
    /// within them. Those within count as just used, since a template may rewrite the history from any of them on.
    pub fn supersede(&mut self, salt: Salt, messages: &[Token]) {
        for checkpoint in self.list.iter_mut().filter(|checkpoint| checkpoint.salt == salt) {
            if checkpoint.starts(salt, messages) {
                checkpoint.used = self.made;
                checkpoint.protected_until = None;
            } else if checkpoint.tokens.starts_with(messages) {
                checkpoint.protected_until = None;
            }
        }
    }

    /// Keeps up with pages that have been given other numbers.
    pub fn follow_moves(&mut self, moves: &[PageCopy]) {
        self.list.iter_mut().for_each(|checkpoint| checkpoint.last_page.follow(moves));
    }

    /// Drops the checkpoints whose pages have been reused, unless a window still serves where the rest of them end.
    pub fn tidy(&mut self, allocator: &mut PageAllocator, pools: &mut HybridPools) {
        for checkpoint in &mut self.list {
            if allocator.claimed(checkpoint.last_page).is_some() {
                continue;
            }
            let pages = allocator.find_prefix(checkpoint.salt, &checkpoint.tokens);
            let kept = checkpoint.tokens.len();
            let length = pages.len() * PAGE_TOKENS;
            if let Some(&last) = pages.last()
                && pools.layers.serves(kept, checkpoint.hybrid.first_page, length)
            {
                checkpoint.tokens.truncate(length);
                pools.trim(&mut checkpoint.hybrid, length);
                checkpoint.last_page = allocator.claim(last);
            }
        }
        let lost = self.list.extract_if(.., |checkpoint| allocator.claimed(checkpoint.last_page).is_none());
        for checkpoint in lost {
            pools.release(checkpoint.hybrid);
        }
        self.list.sort_by_key(|checkpoint| checkpoint.tokens.len());
    }

    /// A checkpoint is worth the tokens back to the one before it, divided by its age. So the older a stretch of a
    /// conversation is, the further apart its checkpoints come to lie. One that is protected goes only if all are.
    fn least_worth(&self) -> Option<usize> {
        let Self { list, made, .. } = self;
        let worth = |index: usize| {
            let Checkpoint { salt, tokens, used, .. } = &list[index];
            let before = list[..index].iter().rfind(|other| other.group.is_none() && other.starts(*salt, tokens));
            (tokens.len() - before.map_or(0, |before| before.tokens.len())) as f32 / (made - used + 1) as f32
        };
        let now = Instant::now();
        let is_protected = |index: usize| list[index].protected_until.is_some_and(|until| until > now);
        let candidates = (0..list.len()).filter(|&index| list[index].group.is_none());
        // The bits of a float that is not negative have its order.
        candidates.min_by_key(|&index| (is_protected(index), worth(index).to_bits()))
    }

    /// Drops the checkpoints that a group has outgrown, now that a sequence of it has started with `length` tokens.
    /// Others of that length may be yet to start, or over.
    pub fn advance_group(
        &mut self,
        group: GroupId,
        length: usize,
        allocator: &mut PageAllocator,
        pools: &mut HybridPools,
    ) {
        self.remove(allocator, pools, |old| {
            old.group == Some(group) && !(length - 1..=length).contains(&old.tokens.len())
        });
    }

    /// Drops a sequence group's checkpoints but for the first of its longest, which becomes one like any other.
    pub fn end_group(&mut self, group: GroupId, allocator: &mut PageAllocator, pools: &mut HybridPools) {
        let mut own = Vec::from_iter(self.list.extract_if(.., |old| old.group == Some(group)));
        let longest = own.last().map_or(0, |last| last.tokens.len());
        if let Some(first) = own.iter().position(|checkpoint| checkpoint.tokens.len() == longest) {
            self.insert(Checkpoint { group: None, ..own.swap_remove(first) }, allocator, pools);
        }
        for checkpoint in own {
            checkpoint.release(allocator, pools);
        }
    }

    pub fn remove(
        &mut self,
        allocator: &mut PageAllocator,
        pools: &mut HybridPools,
        is_dropped: impl Fn(&Checkpoint) -> bool,
    ) {
        for checkpoint in Vec::from_iter(self.list.extract_if(.., |checkpoint| is_dropped(checkpoint))) {
            checkpoint.release(allocator, pools);
        }
    }
}
