//! A file of computed tokens, so that a later run need not compute them again. `docs/steering.md` gives the layout.

use std::{
    fs,
    hash::Hasher,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use ingle_gguf::{Bytes, OutputFile};
use ingle_graph::{PAGE_TOKENS, Program};
use ingle_text::Token;
use twox_hash::XxHash3_64;

use crate::{
    Error,
    pages::{PageId, common_prefix},
    runner::Runner,
};

const MAGIC: &[u8; 8] = b"INGLEKV\n";
const VERSION: u64 = 1;
/// The header is this many fields of eight bytes.
const FIELDS: usize = 8;
const ADVICE: &str = "Delete it, or name another file.";

/// A file that keeps a computed prompt between runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PromptCache {
    /// It need not exist yet.
    pub path: PathBuf,
    /// Whether the reply is saved as well, when it ends.
    pub with_reply: bool,
    /// Whether the file is left as it is.
    pub read_only: bool,
}

impl PromptCache {
    /// Reads the file if it is there, and saves the prompt in it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), with_reply: false, read_only: false }
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        Error::PromptCache { path: self.path.clone(), problem: problem.into() }
    }
}

/// All that a cache's contents depend on, besides the tokens.
#[derive(Clone, Debug)]
pub struct Identity {
    /// A hash of the model's settings and weights.
    pub model: u64,
    /// A hash of its adapters and their scales, or 0 for none.
    pub adapters: u64,
    /// The names of the keys' type and of the values', each of at most eight bytes.
    pub types: [String; 2],
    /// The size of one token's keys and values in a saved page.
    pub token_bytes: usize,
}

impl Identity {
    fn header(&self, tokens: usize) -> [[u8; 8]; FIELDS] {
        let name = |name: &String| std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
        let [keys, values] = self.types.each_ref().map(name);
        let numbers = [VERSION, self.model, self.adapters, self.token_bytes as u64, tokens as u64];
        let [version, model, adapters, token_bytes, tokens] = numbers.map(u64::to_le_bytes);
        [*MAGIC, version, model, adapters, keys, values, token_bytes, tokens]
    }
}

/// One request's prompt cache, opened and checked.
pub struct SavedPrompt {
    settings: PromptCache,
    identity: Identity,
    /// What the file holds.
    tokens: Vec<Token>,
    /// Until they are restored.
    pages: Option<Bytes>,
    /// Known once it has run.
    prompt: Option<Vec<Token>>,
}

impl SavedPrompt {
    /// Refuses a file that is damaged, another model's or no prompt cache at all, and one that could not be saved.
    pub fn open(settings: &PromptCache, identity: Identity) -> Result<Self, Error> {
        let file_error = |error| Error::File(Arc::new(error));
        let is_new = match fs::metadata(&settings.path) {
            Ok(found) => found.is_file() && found.len() == 0,
            Err(error) => error.kind() == io::ErrorKind::NotFound && !settings.read_only,
        };
        let (mut tokens, mut pages) = (Vec::new(), None);
        if !is_new {
            let bytes = Bytes::map(&settings.path).map_err(file_error)?;
            let contents = parse(&bytes, &identity).map_err(|problem| settings.error(problem))?;
            (tokens, pages) = (contents.0, Some(contents.1));
        }
        if !settings.read_only {
            OutputFile::create(&settings.path).map_err(file_error)?;
        }
        Ok(Self { settings: settings.clone(), identity, tokens, pages, prompt: None })
    }

    pub(crate) fn wants_reply(&self) -> bool {
        self.settings.with_reply && !self.settings.read_only
    }

    /// Puts as much of `prompt` as the file has into the cache, short of its last token.
    pub(crate) fn restore<T>(&mut self, prompt: &[Token], runner: &mut Runner<T>) -> Result<(), Error> {
        let Some(pages) = self.pages.take() else { return Ok(()) };
        let known = common_prefix(&self.tokens, &prompt[..prompt.len() - 1]);
        let mut buffer = vec![0; PAGE_TOKENS * self.identity.token_bytes];
        let load = |place: usize, page| {
            let saved = pages.chunks(buffer.len()).nth(place).expect("the file has these tokens");
            buffer[..saved.len()].copy_from_slice(saved);
            runner.model.program.load_page(page, &buffer)
        };
        runner.scheduler.restore(&prompt[..known], load).map_err(|error| Error::Device(Arc::new(error)))
    }

    /// The first call saves the prompt, and the one at the end may save the reply.
    pub(crate) fn save_if_due(
        &mut self,
        (tokens, pages): (&[Token], &[PageId]),
        is_over: bool,
        program: &mut dyn Program,
    ) -> Result<(), Error> {
        // A text that was shortened to fit the context no longer starts with the prompt, and is of no use to the next run.
        let is_due =
            self.prompt.as_ref().is_none_or(|prompt| is_over && self.settings.with_reply && tokens.starts_with(prompt));
        self.prompt.get_or_insert_with(|| tokens.into());
        if !is_due || self.settings.read_only || self.tokens.starts_with(tokens) {
            return Ok(());
        }
        let mut file = OutputFile::create(&self.settings.path).map_err(|error| Error::File(Arc::new(error)))?;
        let written = write(&mut file, &self.identity, tokens, pages, program);
        written.map_err(|error| self.settings.error(format!("cannot be written: {error}.")))?;
        self.tokens = tokens.into();
        file.commit().map_err(|error| Error::File(Arc::new(error)))
    }
}

fn write(
    file: &mut impl Write,
    identity: &Identity,
    tokens: &[Token],
    pages: &[PageId],
    program: &mut dyn Program,
) -> io::Result<()> {
    let (mut checksum, mut buffer) = (XxHash3_64::new(), vec![0; program.page_bytes()]);
    let mut put = |bytes: &[u8]| {
        checksum.write(bytes);
        file.write_all(bytes)
    };
    put(identity.header(tokens.len()).as_flattened())?;
    put(&tokens.iter().flat_map(|token| token.to_le_bytes()).collect::<Vec<_>>())?;
    for (tokens, &page) in tokens.chunks(PAGE_TOKENS).zip(pages) {
        program.save_page(page, &mut buffer);
        // The rest of the last page may be another request's.
        put(&buffer[..tokens.len() * identity.token_bytes])?;
    }
    file.write_all(&checksum.finish().to_le_bytes())
}

/// A file's tokens and pages, or what is wrong with it.
fn parse(bytes: &Bytes, identity: &Identity) -> Result<(Vec<Token>, Bytes), String> {
    let damaged = |how: &str| format!("is a damaged prompt cache: {how}. {ADVICE}");
    if !bytes.starts_with(MAGIC) {
        return Err("is not a prompt cache of ingle's, and was left as it is. Name another file.".into());
    }
    let (body, checksum) = bytes.split_last_chunk().expect("it has the magic");
    let Some(header) = body.as_chunks::<8>().0.first_chunk::<FIELDS>() else { return Err(damaged("it is cut short")) };
    let [_, version, .., count] = header.map(u64::from_le_bytes);
    if version != VERSION {
        return Err(format!(
            "is a prompt cache of version {version}, and this ingle reads version {VERSION}. {ADVICE}"
        ));
    } else if XxHash3_64::oneshot(body) != u64::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match"));
    }
    let count = count.min(body.len() as u64) as usize;
    let expected = identity.header(count);
    let name = |field: usize| String::from_utf8_lossy(&header[field]).trim_end_matches('\0').to_owned();
    let foreign = |what: &str| Err(format!("is a prompt cache that was made with {what}. {ADVICE}"));
    match (0..FIELDS).find(|&field| header[field] != expected[field]) {
        Some(2) => return foreign("another model"),
        Some(3) => return foreign("other adapters or scales"),
        Some(4 | 5) => return foreign(&format!("other cache types, {} keys and {} values", name(4), name(5))),
        Some(_) => return Err(damaged("its sizes are not this model's")),
        None => {}
    }
    let start = 8 * FIELDS + 4 * count;
    if body.len().checked_sub(start) != Some(count.saturating_mul(identity.token_bytes)) {
        return Err(damaged("its length does not match its tokens"));
    }
    let tokens = body[8 * FIELDS..start].as_chunks().0.iter().map(|&token| Token::from_le_bytes(token)).collect();
    Ok((tokens, bytes.slice(start..body.len())))
}
