//! Importance matrices (imatrix): collecting, merging, and matching one to a model.

mod collect;
mod matrix;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

pub use collect::collect;
use ingle_gguf::{Bytes, Metadata, OutputFile};
use ingle_graph::Weight;
use ingle_models::Source;
pub use matrix::{Entry, Importance, ImportanceError};

use crate::Error;

/// How many tokens' worth of a prior each expert's own measurements are blended with.
const PRIOR_TOKENS: f64 = 2.0;

impl ImportanceError {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::Importance { path: path.into(), cause: self }
    }
}

impl Importance {
    /// Reads a file of either form.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = Bytes::map(path)?;
        let parsed = Self::parse(file.clone());
        file.check_unchanged()?;
        parsed.map_err(|error| error.at(path))
    }

    /// Reads and merges files. If `model` is given, each must be of that model.
    pub fn open_all(paths: &[PathBuf], model: Option<&Source>) -> Result<Self, Error> {
        let mut merged = Self::default();
        for path in paths {
            let matrix = Self::open(path)?;
            if let Some(model) = model {
                matrix.for_model(model).map_err(|error| error.at(path))?;
            }
            merged.merge(matrix).map_err(|error| error.at(path))?;
        }
        Ok(merged)
    }

    /// Writes the GGUF form to `file`, which was created for `path`.
    pub fn save(&self, file: OutputFile, path: &Path) -> Result<(), Error> {
        Ok(self.write(file).map_err(|error| error.in_file(path))?.commit()?)
    }

    /// The mean square of each column of each matrix, by tensor.
    pub(crate) fn for_model(&self, model: &Source) -> Result<BTreeMap<String, Vec<f32>>, ImportanceError> {
        let weights: HashMap<_, _> = model.tensors.iter().map(|tensor| (&tensor.weight.name, &tensor.weight)).collect();
        let mut means = BTreeMap::new();
        for (name, entry) in &self.entries {
            match weights.get(name) {
                Some(weight) if entry.fits(weight.columns, weight.matrices.len()) => {
                    means.insert(name.clone(), mean_squares(entry, weight));
                }
                Some(weight) => {
                    let found = entry.sums.len();
                    let needed = weight.columns * weight.matrices.len();
                    return Err(ImportanceError::OtherModel(format!(
                        "it has {found} columns for {name}, which has {needed}"
                    )));
                }
                // Some conversions of a tied model repeat its embeddings under this name.
                None if name == "output.weight" => {}
                None => {
                    return Err(ImportanceError::OtherModel(format!(
                        "it covers {name}, which this model does not have"
                    )));
                }
            }
        }
        Ok(means)
    }

    /// Says in a model's metadata what it was quantized with.
    pub(crate) fn credit(&self, path: &Path, metadata: &mut Metadata) {
        metadata.set("quantize.imatrix.file", &*path.file_name().unwrap_or_default().to_string_lossy());
        metadata.set("quantize.imatrix.dataset", self.datasets.join(", "));
        metadata.set("quantize.imatrix.entries_count", self.entries.len() as u32);
        metadata.set("quantize.imatrix.chunks_count", self.chunks);
    }
}

/// The mean square of each column's inputs. An expert that saw few tokens or none leans on a prior from all of its
/// layer's experts: their mean for each column where they share their input, and one mean for all columns where each
/// has its own.
fn mean_squares(entry: &Entry, weight: &Weight) -> Vec<f32> {
    let columns = weight.columns;
    let matrices = weight.matrices.len();
    let tokens = (0..matrices).map(|matrix| entry.count(matrix, matrices)).sum::<f64>().max(1.0);
    let pooled = |column: usize| entry.sums[column..].iter().step_by(columns).sum::<f64>() / tokens;
    let mut prior: Vec<_> = (0..columns).map(pooled).collect();
    if matrices > 1 && weight.name.contains("down") {
        prior = vec![prior.iter().sum::<f64>() / columns as f64; columns];
    }
    let mean = |(at, sum): (usize, &f64)| {
        let mean = (sum + PRIOR_TOKENS * prior[at % columns]) / (entry.count(at / columns, matrices) + PRIOR_TOKENS);
        (mean as f32).min(f32::MAX)
    };
    entry.sums.iter().enumerate().map(mean).collect()
}
