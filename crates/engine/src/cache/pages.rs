//! Allocates the KV cache's pages, and finds them again by the tokens that led up to them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use ingle_graph::{PAGE_TOKENS, Store};
use ingle_text::Token;

use crate::images::{KEY_ROWS, is_image_token};

pub type PageId = u32;

/// Stands for whatever a sequence's keys and values depend on besides its tokens, such as the audio that it
/// cross-attends to. Sequences share pages only under the same salt. The default stands for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Salt(pub u64);

/// All that comes before a page.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Parent {
    salt: Salt,
    /// The serial number of the page before, or 0.
    serial: u64,
}

/// A page that a device must copy.
#[derive(Clone, Copy)]
pub struct PageCopy {
    pub store: Store,
    pub from: PageId,
    pub to: PageId,
}

/// With this many idle pages, the oldest is reused before the cache grows.
const IDLE_PAGES: usize = 4096 / PAGE_TOKENS;

/// A full page's key in the prefix cache. It is compared whole, so nothing collides.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    parent: Parent,
    /// The page's tokens. It may hold too few of an image's rows to tell which image it is, so the rows that go on past
    /// it count too.
    tokens: [Token; PAGE_TOKENS + KEY_ROWS - 1],
}

#[derive(Default)]
struct Page {
    ref_count: usize,
    /// The page's key, once it is full and can be shared.
    key: Option<Key>,
    /// A number that stands for the page's contents and all before them. Never used twice.
    serial: u64,
    idle_since: u64,
    /// When the page was allocated.
    born: u64,
    claims: usize,
}

/// Keeps a page idle rather than empty while nobody uses it, though it is not full. It may still be reused.
#[derive(Clone, Copy)]
pub struct Claim {
    page: PageId,
    born: u64,
}

/// The partly filled last page of a sequence that has left. It is copied, never shared.
struct Tail {
    parent: Parent,
    tokens: Vec<Token>,
    page: PageId,
    idle_since: u64,
}

/// Allocates reference-counted KV pages, as in PagedAttention (Kwon et al., 2023), and is the prefix cache over them.
#[derive(Default)]
pub struct PageAllocator {
    /// How many tails are kept.
    pub max_tails: usize,
    /// The tails that are kept, oldest first.
    tails: VecDeque<Tail>,
    capacity: usize,
    pages: Vec<Page>,
    empty: Vec<PageId>,
    full: HashMap<Key, PageId>,
    /// Full or claimed pages that nobody uses, longest idle first.
    idle: BTreeMap<u64, PageId>,
    clock: u64,
}

impl PageAllocator {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, max_tails: 4, ..Self::default() }
    }

    /// How many pages have ever been in use.
    pub fn size(&self) -> usize {
        self.pages.len()
    }

    /// How many pages running sequences hold.
    pub fn in_use(&self) -> usize {
        self.pages.len() - self.empty.len() - self.idle.len() - self.tails.len()
    }

    /// Lengthens a sequence's `pages` to hold `tokens`, or changes nothing and returns false.
    pub fn reserve(&mut self, pages: &mut Vec<PageId>, tokens: usize) -> bool {
        let needed = tokens.div_ceil(PAGE_TOKENS).saturating_sub(pages.len());
        let fits = needed <= self.capacity - self.in_use();
        if fits {
            pages.extend((0..needed).map(|_| self.allocate()));
        }
        fits
    }

    fn allocate(&mut self) -> PageId {
        let id = self.empty.pop().unwrap_or_else(|| {
            if self.pages.len() < self.capacity && self.idle.len() < IDLE_PAGES {
                self.pages.push(Page::default());
                return self.pages.len() as PageId - 1;
            }
            let oldest = self.idle.first_key_value().map_or(u64::MAX, |(&since, _)| since);
            match self.tails.pop_front_if(|tail| tail.idle_since < oldest) {
                Some(tail) => tail.page,
                None => self.idle.pop_first().expect("`reserve` counted it").1,
            }
        });
        self.clock += 1;
        let fresh = Page { ref_count: 1, born: self.clock, ..Page::default() };
        if let Some(key) = std::mem::replace(&mut self.pages[id as usize], fresh).key {
            self.full.remove(&key);
        }
        id
    }

    /// Gives pages back, last first, so that a prefix outlives what followed it.
    pub fn release(&mut self, pages: &[PageId]) {
        for &id in pages.iter().rev() {
            let page = &mut self.pages[id as usize];
            page.ref_count -= 1;
            if page.ref_count == 0 && (page.key.is_some() || page.claims > 0) {
                self.clock += 1;
                page.idle_since = self.clock;
                self.idle.insert(self.clock, id);
            } else if page.ref_count == 0 {
                self.empty.push(id);
            }
        }
    }

    /// Claims a page that is in use, or idle.
    pub fn claim(&mut self, id: PageId) -> Claim {
        let page = &mut self.pages[id as usize];
        page.claims += 1;
        Claim { page: id, born: page.born }
    }

    /// The claimed page, unless it has been reused.
    pub fn claimed(&self, claim: Claim) -> Option<PageId> {
        (self.pages[claim.page as usize].born == claim.born).then_some(claim.page)
    }

    pub fn disclaim(&mut self, claim: Claim) {
        let Some(id) = self.claimed(claim) else { return };
        let page = &mut self.pages[id as usize];
        page.claims -= 1;
        if page.claims == 0 && page.ref_count == 0 && page.key.is_none() {
            self.empty.extend(self.idle.remove(&page.idle_since));
        }
    }

    /// Frees all of a sequence's pages, which hold `tokens`, and remembers its tail.
    pub fn free(&mut self, salt: Salt, mut pages: Vec<PageId>, tokens: &[Token]) {
        let (full, rest) = tokens.as_chunks::<PAGE_TOKENS>();
        if !rest.is_empty() {
            self.clock += 1;
            let parent = self.parent(salt, &pages[..full.len()]);
            let page = pages.remove(full.len());
            self.tails.push_back(Tail { parent, tokens: rest.into(), page, idle_since: self.clock });
            if self.tails.len() > self.max_tails {
                pages.extend(self.tails.pop_front().map(|tail| tail.page));
            }
        }
        self.release(&pages);
    }

    /// Empties the idle pages and the tails under a `salt` that no sequence will have again.
    pub fn forget(&mut self, salt: Salt) {
        for (_, id) in self.full.extract_if(|key, _| key.parent.salt == salt) {
            let page = &mut self.pages[id as usize];
            page.key = None;
            if page.ref_count == 0 {
                self.empty.extend(self.idle.remove(&page.idle_since));
            }
        }
        let salted = self.tails.iter().filter(|tail| tail.parent.salt == salt);
        let pages = Vec::from_iter(salted.map(|tail| tail.page));
        self.tails.retain(|tail| tail.parent.salt != salt);
        self.release(&pages);
    }

    /// The tail after the full pages `before` that starts with the most of `tokens`, and with how many.
    pub fn find_tail(&self, salt: Salt, before: &[PageId], tokens: &[Token]) -> Option<(PageId, usize)> {
        let tails = self.tails.iter().filter(|tail| tail.parent == self.parent(salt, before));
        let found = tails.map(|tail| (tail.page, common_prefix(&tail.tokens, tokens)));
        found.filter(|&(_, count)| count > 0).max_by_key(|&(_, count)| count)
    }

    /// The full pages that `tokens` start with.
    pub fn find_prefix(&self, salt: Salt, tokens: &[Token]) -> Vec<PageId> {
        let mut pages = Vec::new();
        for _ in 0..tokens.len() / PAGE_TOKENS {
            let Some(&id) = self.full.get(&self.key(salt, &pages, tokens)) else { break };
            pages.push(id);
        }
        pages
    }

    /// Takes a reference to each full page that `tokens` start with.
    pub fn share_prefix(&mut self, salt: Salt, tokens: &[Token]) -> Vec<PageId> {
        self.find_prefix(salt, tokens).into_iter().map(|id| self.add_ref(id)).collect()
    }

    /// Adds the last of `pages`, now full of its part of `tokens`, to the prefix cache. A twin there takes its place.
    pub fn publish(&mut self, salt: Salt, pages: &mut [PageId], tokens: &[Token]) {
        let (last, before) = pages.split_last_mut().expect("there is a page to publish");
        let key = self.key(salt, before, tokens);
        if let Some(&twin) = self.full.get(&key) {
            self.add_ref(twin);
            return self.release(&[std::mem::replace(last, twin)]);
        }
        self.clock += 1;
        self.full.insert(key, *last);
        let page = &mut self.pages[*last as usize];
        page.key = Some(key);
        page.serial = self.clock;
    }

    /// The key of the page of `tokens` that follows those `before`.
    fn key(&self, salt: Salt, before: &[PageId], tokens: &[Token]) -> Key {
        let tokens = &tokens[before.len() * PAGE_TOKENS..];
        let rows = tokens[PAGE_TOKENS - 1..].iter().take(KEY_ROWS).take_while(|&&token| is_image_token(token)).count();
        let length = PAGE_TOKENS + rows.saturating_sub(1);
        let mut key = [0; PAGE_TOKENS + KEY_ROWS - 1];
        key[..length].copy_from_slice(&tokens[..length]);
        Key { parent: self.parent(salt, before), tokens: key }
    }

    fn parent(&self, salt: Salt, before: &[PageId]) -> Parent {
        Parent { salt, serial: before.last().map_or(0, |&id| self.pages[id as usize].serial) }
    }

    fn add_ref(&mut self, id: PageId) -> PageId {
        let page = &mut self.pages[id as usize];
        if page.ref_count == 0 {
            self.idle.remove(&page.idle_since);
        }
        page.ref_count += 1;
        id
    }
}

/// How many tokens two lists start with alike.
pub fn common_prefix(left: &[Token], right: &[Token]) -> usize {
    fn alike<T: PartialEq>(left: &[T], right: &[T]) -> usize {
        left.iter().zip(right).take_while(|(left, right)| left == right).count()
    }
    let paged = PAGE_TOKENS * alike(left.as_chunks::<PAGE_TOKENS>().0, right.as_chunks().0);
    paged + alike(&left[paged..], &right[paged..])
}

#[test]
fn unrelated_requests_do_not_fill_a_large_context() {
    let mut allocator = PageAllocator::new(100 * IDLE_PAGES);
    for token in 0..10 * IDLE_PAGES as Token {
        let mut pages = Vec::new();
        assert!(allocator.reserve(&mut pages, PAGE_TOKENS));
        allocator.publish(Salt::default(), &mut pages, &[token; PAGE_TOKENS]);
        assert_eq!(allocator.in_use(), 1);
        allocator.release(&pages);
    }
    assert_eq!(allocator.pages.len(), IDLE_PAGES);
}

#[test]
fn pages_are_found_only_under_their_salt_and_are_reused_once_it_is_forgotten() {
    let mut allocator = PageAllocator::new(100);
    let tokens = [7; PAGE_TOKENS + 3];
    for salt in (1..10).map(Salt) {
        assert!(allocator.find_prefix(salt, &tokens).is_empty());
        let mut pages = Vec::new();
        assert!(allocator.reserve(&mut pages, tokens.len()));
        allocator.publish(salt, &mut pages[..1], &tokens);
        allocator.free(salt, pages.clone(), &tokens);
        assert_eq!(allocator.find_prefix(salt, &tokens), pages[..1]);
        assert_eq!(allocator.find_tail(salt, &pages[..1], &tokens), Some((pages[1], 3)));
        allocator.forget(Salt(salt.0 - 1));
    }
    assert_eq!((allocator.size(), allocator.in_use()), (4, 0));
}
