//! Multi-head latent attention (MLA; DeepSeek-V2, 2024), up to the output projection.
//!
//! Every head's keys and values are projections of one compressed vector, `c_kv`. Only that is cached, beside `k_pe`,
//! the RoPE part that all keys share. The key projection `w_uk` is absorbed into the queries, and the value projection
//! `w_uv` is applied after attention, so the attention itself is MQA whose values are the `c_kv` within its keys.

use ingle_graph::{Norm, Rope, RopeLayout, Scoring, Value, Weight, WeightId};

use super::MAX_HEAD_SIZE;
use crate::{
    ModelError, Stored,
    net::Net,
    rearrange::{self, split_runs},
    rope::Rotary,
};

/// The epsilon of MLA's inner RMSNorms, which do not use the model's.
const EPSILON: f32 = 1e-6;

/// One layer's MLA.
pub struct Mla {
    sizes: Sizes,
    pub rope: Rope,
    pub scoring: Scoring,
}

#[derive(Clone, Copy)]
struct Sizes {
    heads: usize,
    /// The width of `c_kv`.
    kv_lora_rank: usize,
    /// The width of the part of a query or key head that has no RoPE.
    nope_dim: usize,
    /// The width of the part of a query or key head that has RoPE.
    rope_dim: usize,
    v_dim: usize,
}

/// The projections from `c_kv` up to keys and values, each with a matrix for each head.
struct UpProjections {
    w_uk: WeightId,
    w_uv: WeightId,
}

impl Sizes {
    /// Reads the sizes. Older files have one `attn_kv_b`, and give the heads' sizes under the keys without `_mla`.
    fn load(net: &Net) -> Result<Self, ModelError> {
        let length = |key: &str| match net.optional_size(&format!("{key}_mla"))? {
            Some(length) => Ok(length),
            None => net.size(key),
        };
        let qk_dim = length("attention.key_length")?;
        let v_dim = length("attention.value_length")?;
        let kv_lora_rank = net.size("attention.kv_lora_rank")?;
        let rope_dim = net.size("rope.dimension_count")?;
        if rope_dim >= qk_dim {
            return Err(net.bad_value(
                "rope.dimension_count",
                rope_dim,
                format!("less than a key's {qk_dim} elements"),
            ));
        } else if kv_lora_rank + rope_dim > MAX_HEAD_SIZE {
            let expected = format!("at most {MAX_HEAD_SIZE} with the {rope_dim} elements that have RoPE");
            return Err(net.bad_value("attention.kv_lora_rank", kv_lora_rank, expected));
        }
        Ok(Self {
            heads: net.size("attention.head_count")?,
            kv_lora_rank,
            nope_dim: qk_dim - rope_dim,
            rope_dim,
            v_dim,
        })
    }

    fn kv_b_shape(self) -> [usize; 2] {
        [self.kv_lora_rank, self.heads * (self.nope_dim + self.v_dim)]
    }

    /// `w_uk`: the keys' rows of `attn_kv_b`, transposed, as a matrix for each head.
    fn w_uk(self, kv_b: &Weight) -> Weight {
        let [keys, _] = split_runs([self.nope_dim, self.v_dim], 1);
        rearrange::transposed(&rearrange::rows(&rearrange::stack(kv_b, self.heads), &keys))
    }

    /// `w_uv`: the values' rows of `attn_kv_b`, as a matrix for each head.
    fn w_uv(self, kv_b: &Weight) -> Weight {
        let [_, values] = split_runs([self.nope_dim, self.v_dim], 1);
        rearrange::rows(&rearrange::stack(kv_b, self.heads), &values)
    }
}

impl Mla {
    pub fn load(net: &mut Net) -> Result<Self, ModelError> {
        let sizes = Sizes::load(net)?;
        let rope = Rotary::load(net, sizes.rope_dim, RopeLayout::Adjacent, "")?.scaled(net)?;
        let scale = 1.0 / ((sizes.nope_dim + sizes.rope_dim) as f32).sqrt();
        Ok(Self { sizes, rope, scoring: scale.into() })
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let Sizes { heads, kv_lora_rank, nope_dim, rope_dim, .. } = self.sizes;
        let [q_nope, q_pe] = match net.rows("attn_q_a.weight") {
            None => net.split_linear_by_head("attn_q", input, [nope_dim, rope_dim], heads)?,
            Some(q_lora_rank) => {
                let c_q = net.linear("attn_q_a", input, q_lora_rank)?;
                let normed = rms_norm(net, "attn_q_a_norm.weight", c_q)?;
                net.split_linear_by_head("attn_q_b", normed, [nope_dim, rope_dim], heads)?
            }
        };
        let UpProjections { w_uk, w_uv } = self.up_projections(net)?;

        // Each query head becomes its absorbed `q_nope` and then its `q_pe`.
        let q_absorbed = net.batched_matmul(q_nope, w_uk);
        let q_pe = net.rope(q_pe, &self.rope);
        let q_joined = net.concat(q_absorbed, q_pe);
        let pe_start = heads * kv_lora_rank;
        let head_columns = |head| {
            let absorbed = head * kv_lora_rank..(head + 1) * kv_lora_rank;
            let pe = pe_start + head * rope_dim..pe_start + (head + 1) * rope_dim;
            [absorbed, pe]
        };
        let query = net.slice(q_joined, (0..heads).flat_map(head_columns));

        let [c_kv, k_pe] = net.split_linear("attn_kv_a_mqa", input, [kv_lora_rank, rope_dim])?;
        let c_kv = rms_norm(net, "attn_kv_a_norm.weight", c_kv)?;
        let k_pe = net.rope(k_pe, &self.rope);
        let key = net.concat(c_kv, k_pe);

        let attended = net.latent_attention(query, key, kv_lora_rank, self.scoring.clone());
        Ok(net.batched_matmul(attended, w_uv))
    }

    fn up_projections(&self, net: &mut Net) -> Result<UpProjections, ModelError> {
        let Sizes { heads, kv_lora_rank, nope_dim, v_dim, .. } = self.sizes;
        if net.has("attn_k_b.weight") || !net.has("attn_kv_b.weight") {
            // Some files have both forms.
            net.ignore("attn_kv_b.weight");
            let w_uk = per_head_matrices(net, "attn_k_b.weight", [nope_dim, kv_lora_rank, heads])?;
            let w_uv = per_head_matrices(net, "attn_v_b.weight", [kv_lora_rank, v_dim, heads])?;
            return Ok(UpProjections { w_uk, w_uv });
        }
        let kv_b = &net.take("attn_kv_b.weight", &self.sizes.kv_b_shape())?.weight;
        let w_uk = net.weight(Weight { name: kv_b.name.replace("_kv_b", "_k_b"), ..self.sizes.w_uk(kv_b) });
        let w_uv = net.weight(Weight { name: kv_b.name.replace("_kv_b", "_v_b"), ..self.sizes.w_uv(kv_b) });
        Ok(UpProjections { w_uk, w_uv })
    }

    /// Shows a folder's `kv_b_proj` as GGUF's `attn_k_b`.
    pub fn view_k_b(net: &Net, kv_b: Stored) -> Result<Stored, ModelError> {
        Self::view(net, kv_b, Sizes::w_uk)
    }

    /// Shows a folder's `kv_b_proj` as GGUF's `attn_v_b`.
    pub fn view_v_b(net: &Net, kv_b: Stored) -> Result<Stored, ModelError> {
        Self::view(net, kv_b, Sizes::w_uv)
    }

    fn view(net: &Net, kv_b: Stored, part: fn(Sizes, &Weight) -> Weight) -> Result<Stored, ModelError> {
        let sizes = Sizes::load(net)?;
        let Stored { shape, weight } = kv_b;
        if shape != sizes.kv_b_shape() {
            let expected = sizes.kv_b_shape().into();
            return Err(ModelError::MisshapenTensor { name: weight.name, found: shape, expected });
        }
        Ok(part(sizes, &weight).into())
    }
}

/// Takes the tensor `name` as a matrix for each head. ik_llama.cpp stores those as the rows of one matrix.
fn per_head_matrices(net: &mut Net, name: &str, [columns, rows, heads]: [usize; 3]) -> Result<WeightId, ModelError> {
    let weight = match net.shape(name) {
        Some([_, _]) => {
            let whole = &net.take(name, &[columns, rows * heads])?.weight;
            // Adapters and importance matrices must not take it for the stored one.
            Weight { name: whole.name.replace(".weight", "_heads.weight"), ..rearrange::stack(whole, heads) }
        }
        _ => net.take(name, &[columns, rows, heads])?.weight.clone(),
    };
    Ok(net.weight(weight))
}

fn rms_norm(net: &mut Net, name: &str, input: Value) -> Result<Value, ModelError> {
    let gain = net.vector(name, net.width(input))?;
    Ok(net.norm(input, Norm { gain, epsilon: EPSILON, centered: false }))
}
