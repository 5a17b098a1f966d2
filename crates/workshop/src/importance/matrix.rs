//! An importance matrix, and its two forms of file. The fuzz target builds this file alone, so it uses nothing else
//! of the crate.

use std::{collections::BTreeMap, io::Write};

use ingle_gguf::{Bytes, Gguf, Metadata, Tensor, TensorInfo, Writer};
use ingle_quant::Format;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS: &str = "imatrix.datasets";
const CHUNK_COUNT: &str = "imatrix.chunk_count";
const CHUNK_SIZE: &str = "imatrix.chunk_size";
/// The older form counts batches rather than tokens, and does not say how large they were. This is the usual size.
const DAT_BATCH: u32 = 512;

/// What is wrong with an importance matrix.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ImportanceError {
    #[error(transparent)]
    File(#[from] ingle_gguf::Error),
    #[error("this is not an importance matrix, or is only part of one. Make one with `ingle imatrix`.")]
    NotImatrix,
    #[error("the importance of {0} is damaged: {1}. Make the file again with `ingle imatrix`.")]
    Damaged(String, &'static str),
    #[error("this importance matrix is of another model: {0}. Make one for this model with `ingle imatrix`.")]
    OtherModel(String),
}

/// What one tensor was multiplied with.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The sum of each column's squared inputs, for one matrix after another.
    pub sums: Vec<f64>,
    /// The tokens that each matrix saw. The older form has one count for a whole stack of experts.
    pub counts: Vec<f64>,
}

impl Entry {
    /// The count of matrix `index`, if the sums are those of `matrices`.
    pub(super) fn count(&self, index: usize, matrices: usize) -> f64 {
        self.counts[index * self.counts.len() / matrices]
    }

    /// Whether the sums can be those of `matrices` matrices of `columns`.
    pub(super) fn fits(&self, columns: usize, matrices: usize) -> bool {
        self.sums.len() == columns * matrices && [1, matrices].contains(&self.counts.len())
    }
}

/// How strongly each column of each weight matrix is driven by some text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Importance {
    /// Each tensor's statistics, by its name.
    pub entries: BTreeMap<String, Entry>,
    /// The names of the texts.
    pub datasets: Vec<String>,
    /// How many chunks of text were run.
    pub chunks: u32,
    /// Tokens in a chunk.
    pub chunk_size: u32,
}

impl Importance {
    /// Reads llama.cpp's GGUF form or its older `.dat` form.
    pub fn parse(file: Bytes) -> Result<Self, ImportanceError> {
        let matrix = if file.starts_with(b"GGUF") {
            Self::from_gguf(&Gguf::parse(file)?)?
        } else {
            Self::from_dat(&file).ok_or(ImportanceError::NotImatrix)?
        };
        for (name, Entry { sums, counts }) in &matrix.entries {
            if sums.is_empty() || !sums.len().is_multiple_of(counts.len()) {
                return Err(ImportanceError::Damaged(name.clone(), "its sums and counts do not go together"));
            } else if !sums.iter().chain(counts).all(|number| (0.0..f64::INFINITY).contains(number)) {
                return Err(ImportanceError::Damaged(name.clone(), "it holds negative, infinite or NaN values"));
            }
        }
        if matrix.entries.is_empty() { Err(ImportanceError::NotImatrix) } else { Ok(matrix) }
    }

    fn from_gguf(Gguf { metadata, tensors }: &Gguf) -> Result<Self, ImportanceError> {
        let by_name: BTreeMap<_, _> = tensors.iter().map(|tensor| (tensor.info.name.as_str(), tensor)).collect();
        let mut entries = BTreeMap::new();
        for name in by_name.keys().filter_map(|name| name.strip_suffix(SUMS).or(name.strip_suffix(COUNTS))) {
            let elements = |suffix: &str| match by_name.get(format!("{name}{suffix}").as_str()) {
                Some(Tensor { info, data }) if info.format == Format::F32 => Ok(floats(data).collect()),
                _ => Err(ImportanceError::Damaged(name.into(), "its sums or counts are missing, or are not F32")),
            };
            entries.insert(name.to_owned(), Entry { sums: elements(SUMS)?, counts: elements(COUNTS)? });
        }
        Ok(Self {
            entries,
            datasets: metadata.optional::<&[String]>(DATASETS)?.unwrap_or_default().to_vec(),
            chunks: metadata.optional(CHUNK_COUNT)?.unwrap_or(0),
            chunk_size: metadata.optional(CHUNK_SIZE)?.unwrap_or(0),
        })
    }

    /// Reads the `.dat` form, which starts with a count of entries. Each has a name, a count of batches, and each
    /// column's mean square times that count. After them may come a count of chunks and the text's name. A name or list
    /// starts with its length.
    fn from_dat(mut rest: &[u8]) -> Option<Self> {
        fn number(rest: &mut &[u8]) -> Option<u32> {
            rest.split_off(..4)?.try_into().ok().map(u32::from_le_bytes)
        }
        fn list<'a>(rest: &mut &'a [u8], item_bytes: usize) -> Option<&'a [u8]> {
            let bytes = (number(rest)? as usize).checked_mul(item_bytes)?;
            rest.split_off(..bytes)
        }
        let rest = &mut rest;
        let batch = f64::from(DAT_BATCH);
        let mut matrix = Self { chunk_size: DAT_BATCH, ..Self::default() };
        for _ in 0..number(rest)? {
            let name = str::from_utf8(list(rest, 1)?).ok().filter(|name| !name.is_empty())?;
            let counts = vec![f64::from(number(rest)?.max(1)) * batch];
            let sums = floats(list(rest, 4)?).map(|sum| sum * batch).collect();
            matrix.entries.insert(name.into(), Entry { sums, counts });
        }
        matrix.chunks = number(rest).unwrap_or(0);
        matrix.datasets.extend(list(rest, 1).map(|name| String::from_utf8_lossy(name).into_owned()));
        Some(matrix)
    }

    /// Writes the GGUF form.
    pub fn write<W: Write>(&self, out: W) -> Result<W, ingle_gguf::Error> {
        let mut metadata = Metadata::default();
        metadata.set("general.type", "imatrix");
        metadata.set(DATASETS, self.datasets.clone());
        metadata.set(CHUNK_COUNT, self.chunks);
        metadata.set(CHUNK_SIZE, self.chunk_size);
        let tensors = self.entries.iter().flat_map(|(name, Entry { sums, counts })| {
            [(SUMS, sums), (COUNTS, counts)].map(|(suffix, elements)| {
                let shape = vec![elements.len() / counts.len(), counts.len()];
                (TensorInfo { name: format!("{name}{suffix}"), format: Format::F32, shape }, elements)
            })
        });
        let (infos, tensors): (Vec<_>, Vec<_>) = tensors.unzip();
        let mut writer = Writer::new(out, &metadata, &infos)?;
        for elements in tensors {
            let bytes = elements.iter().flat_map(|&number| (number as f32).min(f32::MAX).to_le_bytes());
            writer.write(&bytes.collect::<Vec<_>>())?;
        }
        writer.finish()
    }

    /// Adds what `other` saw, as if one had been collected from both texts.
    pub fn merge(&mut self, other: Self) -> Result<(), ImportanceError> {
        if !self.entries.is_empty() && !other.entries.keys().any(|name| self.entries.contains_key(name)) {
            return Err(ImportanceError::OtherModel("it has no tensor in common with the others".into()));
        }
        for (name, theirs) in other.entries {
            let Some(ours) = self.entries.get_mut(&name) else {
                self.entries.insert(name, theirs);
                continue;
            };
            let matrices = ours.counts.len().max(theirs.counts.len());
            let columns = ours.sums.len() / matrices;
            if !ours.fits(columns, matrices) || !theirs.fits(columns, matrices) {
                return Err(ImportanceError::OtherModel(format!("its {name} has another shape than in the others")));
            }
            ours.counts = (0..matrices).map(|at| ours.count(at, matrices) + theirs.count(at, matrices)).collect();
            ours.sums.iter_mut().zip(theirs.sums).for_each(|(ours, theirs)| *ours += theirs);
        }
        self.datasets.extend(other.datasets);
        self.chunks = self.chunks.saturating_add(other.chunks);
        self.chunk_size = self.chunk_size.max(other.chunk_size);
        Ok(())
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.as_chunks().0.iter().map(|&number| f32::from_le_bytes(number).into())
}
