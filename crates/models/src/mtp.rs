//! Multi-token prediction (MTP) heads: finds a model's, and adds it to the graph as a second entry point.

use std::{
    iter::once,
    path::{Path, PathBuf},
};

use ingle_gguf::{Array, Value as Setting};
use ingle_graph::{Graph, Value, Weight, WeightId};

use crate::{
    Error, ModelError, Source, Stored,
    architectures::{self, Kind},
    beside, folder,
    net::{BuildOptions, Net},
    ports, rearrange,
};

/// The architectures whose head is one more layer, which GGUF calls NextN.
const WITH_NEXTN: [&str; 7] = ["qwen3next", "qwen35", "qwen35moe", "deepseek2", "glm4", "glm4moe", "nemotron_h_moe"];
/// A tensor that every such layer has, and no other.
const MARK: &str = "nextn.enorm.weight";
const LAYERS: &str = "nextn_predict_layers";
/// The size of the trimmed vocabulary. Tokenizers number their tokens from the commonest on.
const TRIMMED: usize = 49_152;

/// What a head makes of a token.
pub struct Prediction {
    /// What stands for the model's hidden state in predicting the token after the next.
    pub hidden: Value,
    pub lm_input: Value,
    pub lm_head: WeightId,
}

/// A head as it is stored: a model's settings with a NextN layer's tensors, or an assistant.
#[derive(Clone, Debug)]
pub struct MtpHead(Source);

impl MtpHead {
    /// The head that is stored with a `model`, in its file or its folder.
    pub fn within(model: &Source) -> Result<Option<Self>, Error> {
        let Some(architecture) = WITH_NEXTN.into_iter().find(|&name| name == model.architecture()) else {
            return Ok(None);
        };
        let mut head = model.clone();
        if model.path.is_dir() {
            let key = |key: &str| format!("{architecture}.{key}");
            let layers: u32 =
                model.metadata.require(&key("block_count")).map_err(|error| error.in_file(&model.path))?;
            head.tensors.extend(folder::read_mtp_layer(&model.path, layers as usize)?);
            head.metadata.set(key("block_count"), layers + 1);
            head.metadata.set(key(LAYERS), 1_u32);
            if let Some(Setting::Array(Array::Bool(recurrent))) = model.metadata.get(&key("attention.recurrent_layers"))
            {
                head.metadata.set(key("attention.recurrent_layers"), [&recurrent[..], &[false]].concat());
            }
            // The head has both attention and an FFN, where a model's layer may have 0 for either.
            for key in ["attention.head_count_kv", "feed_forward_length"].map(key) {
                if let Some(Setting::Array(Array::I32(sizes))) = model.metadata.get(&key) {
                    head.metadata.set(key, Vec::from_iter(sizes.iter().chain(sizes.iter().max()).copied()));
                }
            }
        }
        Ok(has_nextn(&head).then_some(Self(head)))
    }

    /// The head that a `source` is, unless it is a whole model.
    pub fn of(source: &Source) -> Option<Self> {
        source.is_mtp_head().then(|| Self(source.clone()))
    }

    /// The `mtp-` file beside a `model`'s, if there is one.
    pub fn beside(model: &Path) -> Option<PathBuf> {
        beside::mtp_head(model)
    }

    /// The head's file or folder. For a head [within](Self::within) a model, it has the model too, as GGUF stores both.
    pub fn source(&self) -> &Source {
        &self.0
    }

    /// Whether the head has a KV cache of its own, which takes every token's hidden state.
    pub(crate) fn has_cache(&self) -> bool {
        has_nextn(&self.0)
    }

    /// Adds the entry point [`ports::MTP`] to the `graph` of a `model` that generates.
    pub(crate) fn add_to(&self, graph: Graph, model: &Source, options: BuildOptions) -> Result<Graph, ModelError> {
        let named = |name: &str| graph.weights.iter().position(|weight| weight.name == name).map(WeightId);
        let table = named("token_embd.weight").expect("a decoder has embeddings");
        let lm_head = named("output.weight").unwrap_or(table);
        let architecture = architectures::named(self.0.architecture())?;
        if architecture.name.trim_end_matches("-assistant") != model.architecture() {
            return Err(ModelError::OtherHead(format!("it is a {} head", architecture.name)));
        }
        let options = BuildOptions { all_hidden: false, head_of: Some(table), ..options };
        let stored = if self.has_cache() { &nextn_layer(&self.0)? } else { &self.0 };
        let mut net = Net::new(stored, architecture.name, options).after(graph);
        let prediction = match architecture.kind {
            Kind::Assistant(build) => build(&mut net, table)?,
            Kind::Decoder(build) if WITH_NEXTN.contains(&architecture.name) => {
                let hidden = build(&mut net)?.hidden;
                Prediction { hidden, lm_input: hidden, lm_head }
            }
            _ => return Err(ModelError::Unsupported(format!("an MTP head for {}", architecture.name))),
        };
        add_outputs(&mut net, prediction);
        net.end_entry_point(ports::MTP, None);
        Ok(net.finish()?.0)
    }
}

impl Source {
    /// Whether the source is an MTP head without its model.
    pub fn is_mtp_head(&self) -> bool {
        let has_first_layer = self.tensors.iter().any(|tensor| tensor.weight.name.starts_with("blk.0."));
        architectures::named(self.architecture()).is_ok_and(|architecture| architecture.is_assistant())
            || (has_nextn(self) && !has_first_layer)
    }

    /// The first of the source's MTP layers, if it says that it has some after its own.
    pub fn first_mtp_layer(&self) -> Option<usize> {
        let net = Net::without_tensors(&self.metadata, self.architecture());
        net.size("block_count").ok()?.checked_sub(net.size(LAYERS).ok()?).filter(|&first| first > 0)
    }
}

fn has_nextn(source: &Source) -> bool {
    source.tensors.iter().any(|tensor| tensor.weight.name.ends_with(MARK))
}

/// Of a `source`'s tensors, those of its first NextN layer. That layer's last norm takes the name of a decoder's.
fn nextn_layer(source: &Source) -> Result<Source, ModelError> {
    let missing = || ModelError::bad_value(LAYERS, "missing or 0", "fewer than the layers, and at least 1");
    let prefix = format!("blk.{}.", source.first_mtp_layer().ok_or_else(missing)?);
    let mut norm = source.tensors.iter().find(|tensor| tensor.weight.name == "output_norm.weight");
    let mut tensors = Vec::new();
    for tensor in &source.tensors {
        match tensor.weight.name.strip_prefix(&prefix) {
            Some("nextn.shared_head_norm.weight") => norm = Some(tensor),
            // These are copies of the model's.
            None | Some("nextn.embed_tokens.weight" | "nextn.shared_head_head.weight") => {}
            Some(_) => tensors.push(tensor.clone()),
        }
    }
    tensors.extend(norm.map(|Stored { shape, weight }| Stored {
        shape: shape.clone(),
        weight: Weight { name: "output_norm.weight".into(), ..weight.clone() },
    }));
    Ok(Source { path: source.path.clone(), metadata: source.metadata.clone(), tensors })
}

/// Adds a head's LM head. In a small model a whole one takes several times as long as the rest of a draft token.
fn add_outputs(net: &mut Net, Prediction { hidden, mut lm_input, lm_head }: Prediction) {
    net.output(ports::HIDDEN, hidden);
    let whole = &net.graph().weights[lm_head.0];
    if whole.rows > TRIMMED * 4 / 3 {
        let trimmed = rearrange::rows(whole, &Vec::from_iter(once(0..TRIMMED)));
        let trimmed = net.weight(trimmed);
        let logits = net.matmul(lm_input, trimmed, None);
        net.output(ports::TRIMMED_LOGITS, logits);
        // Products of one input would be fused, and a step could not end between them.
        let width = net.width(lm_input);
        lm_input = net.slice(lm_input, once(0..width));
    }
    let logits = net.matmul(lm_input, lm_head, None);
    net.output(ports::LOGITS, logits);
}
