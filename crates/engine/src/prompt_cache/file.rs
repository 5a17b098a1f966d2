//! Reads and writes the file of a prompt cache. `docs/steering.md` gives the layout.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
    io::{self, Write},
    ops::Range,
};

use ingle_gguf::Bytes;
use ingle_graph::{PAGE_TOKENS, Program, Store};
use ingle_text::Token;
use twox_hash::XxHash3_64;

use crate::cache::{HybridState, Layers, PageId};

const MAGIC: &[u8; 8] = b"INGLEKV\n";
/// Version 2 adds checkpoints. A full-attention model needs none, and keeps to version 1.
const VERSIONS: [u64; 2] = [1, 2];
/// The header is this many fields of eight bytes.
const FIELDS: usize = 8;
/// The most checkpoints in a file.
pub const CHECKPOINTS: usize = 8;
const ADVICE: &str = "Delete it, or name another file.";

/// All that a cache's contents depend on, besides the tokens.
#[derive(Clone, Debug)]
pub struct Identity {
    /// A hash of the model's settings and weights.
    pub model: u64,
    /// A hash of its adapters and their scales, or 0 for none.
    pub adapters: u64,
    /// The names of the keys' type and of the values', each of at most eight bytes.
    pub types: [String; 2],
    /// The sizes of what is saved.
    pub layers: Layers,
}

impl Identity {
    fn header(&self, version: u64, tokens: usize) -> [[u8; 8]; FIELDS] {
        let name = |name: &String| std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
        let [keys, values] = self.types.each_ref().map(name);
        let numbers = [version, self.model, self.adapters, self.token_bytes(version) as u64, tokens as u64];
        let [version, model, adapters, token_bytes, tokens] = numbers.map(u64::to_le_bytes);
        [*MAGIC, version, model, adapters, keys, values, token_bytes, tokens]
    }

    /// The bytes that a token takes in the file. Version 1 has every position of windowed layers as well.
    fn token_bytes(&self, version: u64) -> usize {
        (self.layers.page_bytes + if version == 1 { self.layers.window_page_bytes } else { 0 }) / PAGE_TOKENS
    }
}

/// What a file can give a prompt.
#[derive(Default)]
pub struct Index {
    pub tokens: Vec<Token>,
    /// For each checkpoint, shortest first: from the first position that it has window pages for, to its length.
    checkpoints: Vec<Range<usize>>,
}

impl Index {
    /// The lengths, up to `most`, from which its tokens can be continued, ascending.
    pub fn lengths(&self, layers: Layers, most: usize) -> Vec<usize> {
        if layers.is_full_attention() {
            return vec![most];
        }
        let serves = |kept: &&Range<usize>| layers.serves(kept.end, kept.start / PAGE_TOKENS, kept.end.min(most));
        let mut lengths = Vec::from_iter(self.checkpoints.iter().filter(serves).map(|kept| kept.end.min(most)));
        lengths.dedup();
        lengths
    }
}

/// A file's entries, by their store and the place of a page or the length before a state. A last page may be short.
pub struct Entries(Vec<(Store, BTreeMap<usize, Bytes>)>);

impl Entries {
    pub fn get(&self, store: Store, place: usize) -> Option<&Bytes> {
        self.0.iter().find(|entries| entries.0 == store)?.1.get(&place)
    }
}

/// Writes `tokens` with their `pages`, and each checkpoint that follows so many of them, shortest first.
pub fn write(
    file: &mut impl Write,
    identity: &Identity,
    tokens: &[Token],
    pages: &[PageId],
    checkpoints: &[(usize, &HybridState)],
    program: &mut dyn Program,
) -> io::Result<Index> {
    let layers = identity.layers;
    let mut checksum = XxHash3_64::new();
    let mut put = |bytes: &[u8]| {
        checksum.write(bytes);
        file.write_all(bytes)
    };
    let mut save = |store: Store, entry: u32| {
        let mut bytes = vec![0; layers.bytes(store)];
        if !bytes.is_empty() {
            program.save(store, entry, &mut bytes).map_err(io::Error::other)?;
        }
        Ok::<_, io::Error>(bytes)
    };
    // The rest of a page may be another request's.
    let filled = |page: &[u8], tokens: usize| page.len() / PAGE_TOKENS * tokens.min(PAGE_TOKENS);

    put(identity.header(VERSIONS[usize::from(!layers.is_full_attention())], tokens.len()).as_flattened())?;
    put(&tokens.iter().flat_map(|token| token.to_le_bytes()).collect::<Vec<_>>())?;
    for (tokens, &page) in tokens.chunks(PAGE_TOKENS).zip(pages) {
        let bytes = save(Store::Pages, page)?;
        put(&bytes[..filled(&bytes, tokens.len())])?;
    }
    let ranges = Vec::from_iter(checkpoints.iter().map(|&(length, hybrid)| hybrid.first_page * PAGE_TOKENS..length));
    if !layers.is_full_attention() {
        let mut numbers = std::iter::once(ranges.len()).chain(ranges.iter().flat_map(|range| [range.start, range.end]));
        numbers.try_for_each(|number| put(&(number as u64).to_le_bytes()))?;
        // Where checkpoints have a page in common, the longest has filled the most of it.
        let mut window = BTreeMap::new();
        for &(length, hybrid) in checkpoints {
            window.extend(layers.pages_in_window(length).map(|place| (place, (hybrid.window[place], length))));
        }
        for (place, (page, length)) in window {
            let mut bytes = save(Store::WindowPages, page)?;
            let end = filled(&bytes, length - place * PAGE_TOKENS);
            bytes[end..].fill(0);
            put(&bytes)?;
        }
        for state in checkpoints.iter().filter_map(|(_, hybrid)| hybrid.state) {
            put(&save(Store::States, state)?)?;
        }
    }
    file.write_all(&checksum.finish().to_le_bytes())?;
    Ok(Index { tokens: tokens.into(), checkpoints: ranges })
}

/// What a file holds, or what is wrong with it.
pub fn parse(bytes: &Bytes, identity: &Identity) -> Result<(Index, Entries), String> {
    let damaged = |how: &str| format!("is a damaged prompt cache: {how}. {ADVICE}");
    if !bytes.starts_with(MAGIC) {
        return Err("is not a prompt cache of ingle's, and was left as it is. Name another file.".into());
    }
    let (body, checksum) = bytes.split_last_chunk().expect("it has the magic");
    let Some(header) = body.as_chunks::<8>().0.first_chunk::<FIELDS>() else { return Err(damaged("it is cut short")) };
    let [_, version, .., count] = header.map(u64::from_le_bytes);
    if !VERSIONS.contains(&version) {
        return Err(format!("is a prompt cache of version {version}, and this ingle reads versions 1 and 2. {ADVICE}"));
    } else if XxHash3_64::oneshot(body) != u64::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match"));
    }
    let count = count.min(body.len() as u64) as usize;
    let expected = identity.header(version, count);
    let name = |field: usize| String::from_utf8_lossy(&header[field]).trim_end_matches('\0').to_owned();
    let foreign = |what: &str| Err(format!("is a prompt cache that was made with {what}. {ADVICE}"));
    match (0..FIELDS).find(|&field| header[field] != expected[field]) {
        Some(2) => foreign("another model"),
        Some(3) => foreign("other adapters or scales"),
        Some(4 | 5) => foreign(&format!("other cache types, {} keys and {} values", name(4), name(5))),
        Some(_) => Err(damaged("its sizes are not this model's")),
        None => contents(Reader(bytes.slice(8 * FIELDS..body.len())), identity.layers, version, count)
            .ok_or_else(|| damaged("its length does not match its tokens")),
    }
}

/// Reads what follows the header.
fn contents(mut reader: Reader, layers: Layers, version: u64, count: usize) -> Option<(Index, Entries)> {
    let tokens = reader.take(4 * count)?.as_chunks().0.iter().map(|&token| Token::from_le_bytes(token)).collect();
    let mut checkpoints = Vec::<Range<usize>>::new();
    let mut entries = Vec::new();
    // Version 1 has one kind of layer. If that is windowed, it is one checkpoint that reaches back to the start.
    let is_all_windowed = version == 1 && layers.page_bytes == 0 && !layers.is_recurrent();
    let store = if is_all_windowed { Store::WindowPages } else { Store::Pages };
    let filled = |place: usize| (count - place * PAGE_TOKENS).min(PAGE_TOKENS) * (layers.bytes(store) / PAGE_TOKENS);
    entries.push((store, reader.entries(0..count.div_ceil(PAGE_TOKENS), filled)?));
    if is_all_windowed {
        checkpoints.push(0..count);
    }

    if version > 1 {
        for _ in 0..reader.number().filter(|&number| number <= CHECKPOINTS)? {
            let start = reader.number()?;
            let length = reader.number()?;
            let is_next = checkpoints.last().map_or(0, |last| last.end) < length && length <= count;
            if !is_next || start != layers.pages_in_window(length).start * PAGE_TOKENS {
                return None;
            }
            checkpoints.push(start..length);
        }
        let window = BTreeSet::from_iter(checkpoints.iter().flat_map(|kept| layers.pages_in_window(kept.end)));
        entries.push((Store::WindowPages, reader.entries(window, |_| layers.window_page_bytes)?));
        entries.push((Store::States, reader.entries(checkpoints.iter().map(|kept| kept.end), |_| layers.state_bytes)?));
    }
    reader.0.is_empty().then_some((Index { tokens, checkpoints }, Entries(entries)))
}

/// Reads a file from front to back, and holds the bytes that are left.
struct Reader(Bytes);

impl Reader {
    fn take(&mut self, count: usize) -> Option<Bytes> {
        if count > self.0.len() {
            return None;
        }
        let taken = self.0.slice(0..count);
        self.0 = self.0.slice(count..self.0.len());
        Some(taken)
    }

    fn number(&mut self) -> Option<usize> {
        u64::from_le_bytes(*self.take(8)?.first_chunk()?).try_into().ok()
    }

    fn entries(
        &mut self,
        placeholders: impl IntoIterator<Item = usize>,
        size: impl Fn(usize) -> usize,
    ) -> Option<BTreeMap<usize, Bytes>> {
        placeholders.into_iter().map(|place| Some((place, self.take(size(place))?))).collect()
    }
}
