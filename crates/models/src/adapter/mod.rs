//! LoRA adapters (Hu et al., 2021). Each adds `factor × B·A` to some of a model's matrices, which stay as they are.

mod gguf;
mod graft;
mod peft;
mod peft_config;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ingle_graph::{Graph, Weight};

use crate::{Error, ModelError, Source, net::WeightUses};

const EMBEDDINGS: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// A LoRA adapter as it is stored, with the scale to apply it at. Weights are mapped, not read.
pub struct Adapter {
    path: PathBuf,
    scale: f32,
    contents: Contents,
}

enum Contents {
    Gguf(gguf::Contents),
    Peft(peft::Contents),
}

/// The update to one weight. For the embeddings `lora_a` is a table, with a row for each token.
#[derive(Clone)]
struct Update {
    /// A, from the input to the rank.
    lora_a: Weight,
    /// B, from the rank to the output.
    lora_b: Weight,
    factor: f32,
}

/// An adapter's updates, by the GGUF name of the weight that each changes.
type Updates = BTreeMap<String, Update>;

/// LoRA's two matrices for one weight, in any form.
#[derive(Default)]
pub struct LoraPair<T> {
    pub lora_a: T,
    pub lora_b: T,
}

impl Adapter {
    /// Opens an adapter's GGUF file or a PEFT folder. A `scale` of 1 applies it as it was trained.
    pub fn open(path: &Path, scale: f32) -> Result<Self, Error> {
        if !scale.is_finite() {
            return Err(ModelError::bad_value("the adapter's scale", scale, "a finite number").at(path));
        }
        let contents = match peft::folder_of(path) {
            Some(folder) => Contents::Peft(peft::Contents::open(folder)?),
            None => Contents::Gguf(gguf::Contents::new(Source::open(path)?).map_err(|error| error.at(path))?),
        };
        Ok(Self { path: path.into(), scale, contents })
    }

    /// Adds the adapter to `graph`, which was built from `base` and is not yet fused.
    pub(crate) fn apply(&self, base: &Source, graph: &mut Graph, uses: &WeightUses) -> Result<(), Error> {
        let updates = self.updates(base).map_err(|error| error.at(&self.path))?;
        graft::check(graph, &updates).map_err(|error| error.at(&self.path))?;
        if self.scale != 0.0 {
            graft::graft(graph, &updates, uses, self.scale);
        }
        Ok(())
    }

    fn updates(&self, base: &Source) -> Result<Updates, ModelError> {
        let updates = match &self.contents {
            Contents::Gguf(contents) => contents.updates(base)?,
            Contents::Peft(contents) => contents.updates(base)?,
        };
        if updates.is_empty() {
            return Err(ModelError::NotAdapter("it holds no LoRA matrices"));
        }
        for (name, update) in &updates {
            update.check(name, target(base, name)?)?;
        }
        Ok(updates)
    }
}

/// The matrix that `name` stands for. A model with no LM head of its own uses its embeddings.
fn target<'a>(base: &'a Source, name: &str) -> Result<&'a Weight, ModelError> {
    let find = |name: &str| base.tensors.iter().find(|tensor| tensor.weight.name == name && tensor.shape.len() > 1);
    let tensor = match find(name) {
        None if name == OUTPUT => find(EMBEDDINGS),
        tensor => tensor,
    };
    let missing = || ModelError::OtherModel(format!("it changes {name}, and this model has no such matrix"));
    Ok(&tensor.ok_or_else(missing)?.weight)
}

impl Update {
    fn check(&self, name: &str, weight: &Weight) -> Result<(), ModelError> {
        let Self { lora_a, lora_b, .. } = self;
        let (rank, rows, columns) = if name == EMBEDDINGS {
            (lora_a.columns, lora_a.rows, lora_b.rows)
        } else {
            (lora_a.rows, lora_b.rows, lora_a.columns)
        };
        if rank == 0 || rank != lora_b.columns || lora_a.matrices.len() != lora_b.matrices.len() {
            return Err(ModelError::Damaged(format!("damaged: its two matrices for {name} do not multiply")));
        }
        let describe = |matrices: usize, rows: usize, columns: usize| match matrices {
            1 => format!("{rows} × {columns}"),
            _ => format!("{matrices} experts of {rows} × {columns}"),
        };
        let theirs = describe(lora_b.matrices.len(), rows, columns);
        let ours = describe(weight.matrices.len(), weight.rows, weight.columns);
        if theirs != ours {
            return Err(ModelError::OtherModel(format!("it takes {name} to be {theirs}, but this model's is {ours}")));
        }
        Ok(())
    }
}
