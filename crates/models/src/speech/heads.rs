//! Whisper's alignment heads: the cross-attention heads that follow the audio in time, and so give word timestamps.

use std::path::Path;

use ingle_gguf::Metadata;

use super::{NAME, SpeechSizes};
use crate::{
    Error, ModelError,
    folder::{Config, read_json},
    net::Net,
};

/// One cross-attention head of a speech model's decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AlignmentHead {
    /// The index of the decoder's layer.
    pub layer: usize,
    /// The index of the head in its layer.
    pub head: usize,
}

/// The key for the alignment heads, which lists a layer, then a head, and so on.
const KEY: &str = "alignment_heads";

/// The alignment heads of the model that has these sizes.
struct Published {
    audio_layers: usize,
    text_layers: usize,
    vocabulary: usize,
    /// A layer, then a head, and so on.
    heads: &'static [i32],
}

/// OpenAI's choice for each of its models. Large-v1 and large-v2 differ in their heads and not in their sizes, so
/// neither is here.
#[rustfmt::skip]
const PUBLISHED: &[Published] = &[
    Published {
        audio_layers: 4, text_layers: 4, vocabulary: 51864,
        heads: &[1, 0, 2, 0, 2, 5, 3, 0, 3, 1, 3, 2, 3, 3, 3, 4],
    },
    Published {
        audio_layers: 4, text_layers: 4, vocabulary: 51865,
        heads: &[2, 2, 3, 0, 3, 2, 3, 3, 3, 4, 3, 5],
    },
    Published {
        audio_layers: 6, text_layers: 6, vocabulary: 51864,
        heads: &[3, 3, 4, 7, 5, 1, 5, 5, 5, 7],
    },
    Published {
        audio_layers: 6, text_layers: 6, vocabulary: 51865,
        heads: &[3, 1, 4, 2, 4, 3, 4, 7, 5, 1, 5, 2, 5, 4, 5, 6],
    },
    Published {
        audio_layers: 12, text_layers: 12, vocabulary: 51864,
        heads: &[6, 6, 7, 0, 7, 3, 7, 8, 8, 2, 8, 5, 8, 7, 9, 0, 9, 4, 9, 8, 9, 10, 10, 0, 10, 1, 10, 2, 10, 3, 10,
            6, 10, 11, 11, 2, 11, 4],
    },
    Published {
        audio_layers: 12, text_layers: 12, vocabulary: 51865,
        heads: &[5, 3, 5, 9, 8, 0, 8, 4, 8, 7, 8, 8, 9, 0, 9, 7, 9, 9, 10, 5],
    },
    Published {
        audio_layers: 24, text_layers: 24, vocabulary: 51864,
        heads: &[11, 4, 14, 1, 14, 12, 14, 14, 15, 4, 16, 0, 16, 4, 16, 9, 17, 12, 17, 14, 18, 7, 18, 10, 18, 15, 20,
            0, 20, 3, 20, 9, 20, 14, 21, 12],
    },
    Published {
        audio_layers: 24, text_layers: 24, vocabulary: 51865,
        heads: &[13, 15, 15, 4, 15, 15, 16, 1, 20, 0, 23, 4],
    },
    Published {
        audio_layers: 32, text_layers: 32, vocabulary: 51866,
        heads: &[7, 0, 10, 17, 12, 18, 13, 12, 16, 1, 17, 14, 19, 11, 21, 4, 24, 1, 25, 6],
    },
    Published {
        audio_layers: 32, text_layers: 4, vocabulary: 51866,
        heads: &[2, 4, 2, 11, 3, 3, 3, 6, 3, 11, 3, 14],
    },
];

/// Copies the heads that a speech model's `generation_config.json` names.
pub fn import(folder: &Path, metadata: &mut Metadata) -> Result<(), Error> {
    let path = folder.join("generation_config.json");
    if metadata.require::<&str>("general.architecture").is_ok_and(|name| name == NAME)
        && path.exists()
        && let Some(heads) = Config(&read_json(&path)?).get(KEY)
    {
        let pairs = serde_json::from_value::<Vec<[i32; 2]>>(heads.clone());
        let pairs = pairs.map_err(|_| ModelError::bad_value(KEY, heads, "a list of [layer, head] pairs").at(&path))?;
        metadata.set(format!("{NAME}.{KEY}"), pairs.concat());
    }
    Ok(())
}

/// The alignment heads, in order: the model's own, or the published ones for its size, or else all in the later half of
/// the layers.
///
/// A distilled model may have kept its teacher's list, so one that does not fit is skipped.
pub fn load(net: &Net, sizes: &SpeechSizes) -> Result<Vec<AlignmentHead>, ModelError> {
    let &SpeechSizes { audio_layers, text_layers, text_heads, vocabulary, .. } = sizes;
    let published = PUBLISHED.iter().find(|model| {
        model.audio_layers == audio_layers && model.text_layers == text_layers && model.vocabulary == vocabulary
    });
    for list in net.optional::<&[i32]>(KEY)?.into_iter().chain(published.map(|model| model.heads)) {
        let pair = |&[layer, head]: &[i32; 2]| AlignmentHead { layer: layer as usize, head: head as usize };
        let mut heads: Vec<_> = list.as_chunks().0.iter().map(pair).collect();
        if !heads.is_empty() && heads.iter().all(|listed| listed.layer < text_layers && listed.head < text_heads) {
            heads.sort_unstable();
            heads.dedup();
            return Ok(heads);
        }
    }
    let all_heads = |layer| (0..text_heads).map(move |head| AlignmentHead { layer, head });
    Ok((text_layers / 2..text_layers).flat_map(all_heads).collect())
}
