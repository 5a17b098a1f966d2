//! Latent attention, up to its output projection.
//!
//! Every head's keys and values are products of one short vector, and only that is cached, with a rotated part that all
//! keys share. So the keys' matrices are applied to the queries instead, and the values' to the result.

use ingle_graph::{Norm, Rope, RopeLayout, Value, Weight, WeightId};

use super::MAX_HEAD_SIZE;
use crate::{
    Fault, Stored,
    net::Net,
    rearrange::{self, dealt},
    rope::Rotary,
};

/// The inner norms do not use the model's.
const EPSILON: f32 = 1e-6;

pub struct LatentAttention {
    sizes: Sizes,
    pub rope: Rope,
    pub scale: f32,
}

#[derive(Clone, Copy)]
struct Sizes {
    heads: usize,
    latent: usize,
    /// The two parts of a query or key.
    plain: usize,
    rotated: usize,
    value: usize,
}

impl Sizes {
    /// Older files have one matrix for keys and values, and give the heads' sizes under the usual keys.
    fn load(net: &Net) -> Result<Self, Fault> {
        let length = |key: &str| net.optional_size(&format!("{key}_mla"))?.map_or_else(|| net.size(key), Ok);
        let (key, value) = (length("attention.key_length")?, length("attention.value_length")?);
        let (latent, rotated) = (net.size("attention.kv_lora_rank")?, net.size("rope.dimension_count")?);
        if rotated >= key {
            return Err(net.bad_value("rope.dimension_count", rotated, format!("less than a key's {key} numbers")));
        } else if latent + rotated > MAX_HEAD_SIZE {
            let expected = format!("at most {MAX_HEAD_SIZE} with the {rotated} rotated numbers");
            return Err(net.bad_value("attention.kv_lora_rank", latent, expected));
        }
        Ok(Self { heads: net.size("attention.head_count")?, latent, plain: key - rotated, rotated, value })
    }

    fn joint_shape(self) -> [usize; 2] {
        [self.latent, self.heads * (self.plain + self.value)]
    }

    /// From the one matrix, the keys' transposed (0) or the values' (1), with a matrix for each head.
    fn part(self, joint: &Weight, part: usize) -> Weight {
        let heads = rearrange::stack(joint, self.heads);
        let own = rearrange::rows(&heads, &dealt([self.plain, self.value], 1)[part]);
        if part == 0 { rearrange::transposed(&own) } else { own }
    }
}

impl LatentAttention {
    pub fn load(net: &mut Net) -> Result<Self, Fault> {
        let sizes = Sizes::load(net)?;
        let rope = Rotary::load(net, sizes.rotated, RopeLayout::Adjacent, "")?.scaled(net)?;
        Ok(Self { sizes, rope, scale: 1.0 / ((sizes.plain + sizes.rotated) as f32).sqrt() })
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let Sizes { heads, latent, plain, rotated, .. } = self.sizes;
        let [query, turning] = match net.rows("attn_q_a.weight") {
            None => net.dealt_linears("attn_q", input, [plain, rotated], heads)?,
            Some(rank) => {
                let narrow = net.linear("attn_q_a", input, rank)?;
                let normed = norm(net, "attn_q_a_norm.weight", narrow)?;
                net.dealt_linears("attn_q_b", normed, [plain, rotated], heads)?
            }
        };
        let ([of_keys, of_values], each_head) = (self.weights(net)?, net.route_parts(heads));
        let (absorbed, turned) = (net.matmul(query, of_keys, Some(each_head)), net.rope(turning, &self.rope));
        let (joined, second) = (net.concat(absorbed, turned), heads * latent);
        let parts = |head| [head * latent..(head + 1) * latent, second + head * rotated..second + (head + 1) * rotated];
        let query = net.slice(joined, (0..heads).flat_map(parts));

        let [short, turning] = net.linears("attn_kv_a_mqa", input, [latent, rotated])?;
        let (normed, turned) = (norm(net, "attn_kv_a_norm.weight", short)?, net.rope(turning, &self.rope));
        let key = net.concat(normed, turned);

        let attended = net.attention([query, key, key], latent + rotated, self.scale, None);
        let attended = net.slice_in_parts(attended, latent + rotated, 0..latent);
        Ok(net.matmul(attended, of_values, Some(each_head)))
    }

    fn weights(&self, net: &mut Net) -> Result<[WeightId; 2], Fault> {
        let Sizes { heads, latent, plain, value, .. } = self.sizes;
        if net.has("attn_k_b.weight") || !net.has("attn_kv_b.weight") {
            // Some files have both forms.
            net.ignore("attn_kv_b.weight");
            let keys = by_head(net, "attn_k_b.weight", [plain, latent, heads])?;
            return Ok([keys, by_head(net, "attn_v_b.weight", [latent, value, heads])?]);
        }
        let joint = &net.take("attn_kv_b.weight", &self.sizes.joint_shape())?.weight;
        Ok([(0, "_k_b"), (1, "_v_b")].map(|(part, name)| {
            net.weight(Weight { name: joint.name.replace("_kv_b", name), ..self.sizes.part(joint, part) })
        }))
    }

    /// A view of a folder's one matrix as `attn_k_b` (0) or `attn_v_b` (1).
    pub fn view<const PART: usize>(net: &Net, Stored { shape, weight }: Stored) -> Result<Stored, Fault> {
        let sizes = Sizes::load(net)?;
        if shape != sizes.joint_shape() {
            return Err(Fault::MisshapenTensor {
                name: weight.name,
                found: shape,
                expected: sizes.joint_shape().into(),
            });
        }
        Ok(sizes.part(&weight, PART).into())
    }
}

/// A matrix for each head. ik_llama.cpp stores them as the rows of one.
fn by_head(net: &mut Net, name: &str, [columns, rows, heads]: [usize; 3]) -> Result<WeightId, Fault> {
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

fn norm(net: &mut Net, name: &str, input: Value) -> Result<Value, Fault> {
    let gain = net.vector(name, net.width(input))?;
    Ok(net.norm(input, Norm { gain, epsilon: EPSILON, centered: false }))
}
