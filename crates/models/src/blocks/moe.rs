//! A sparse mixture of experts (MoE; Shazeer et al., 2017): a router picks the top k FFNs for each token.

use ingle_graph::{Activation, ExpertGroups, Gating, Routing, Value, Vector, WeightId};

use super::ffn::{self, SWIGLU};
use crate::{ModelError, net::Net, rearrange};

/// One layer's MoE. [`Moe::load`] gives SwiGLU experts, and an architecture may then change its fields.
pub struct Moe {
    /// How many routed experts there are.
    pub count: usize,
    /// How many experts each token is routed to.
    pub top_k: usize,
    pub intermediate_size: usize,
    pub gating: Gating,
    pub routing: Routing,
}

impl Moe {
    /// Reads the layer's settings. `norm_topk_prob` is whether the top k routing weights are divided by their sum,
    /// where the file does not say.
    pub fn load(net: &mut Net, norm_topk_prob: bool) -> Result<Self, ModelError> {
        let count = net.size("expert_count")?;
        let top_k = net.size("expert_used_count")?;
        if top_k > count {
            return Err(net.bad_value("expert_used_count", top_k, format!("at most the {count} experts")));
        }
        let intermediate_size = match net.optional_size("expert_feed_forward_length")? {
            Some(intermediate_size) => intermediate_size,
            None => net.size("feed_forward_length")?,
        };
        let bias = net.optional_vector("exp_probs_b.bias", count)?;
        let sigmoid = match net.optional_size("expert_gating_func")? {
            None => bias.is_some(),
            Some(1) => false,
            Some(2) => true,
            Some(other) => return Err(ModelError::Unsupported(format!("expert_gating_func = {other}"))),
        };
        let scale = net.factor("expert_weights_scale")?.filter(|&scale| scale != 1.0);
        let routing = Routing {
            sigmoid,
            unnormalized: !net.optional("expert_weights_norm")?.unwrap_or(norm_topk_prob),
            groups: groups(net, count, top_k, bias.is_some())?,
            bias,
            gains: scale.map(|scale| vec![scale; count].into()),
        };
        Ok(Self { count, top_k, intermediate_size, gating: SWIGLU, routing })
    }

    /// Routes `input`, and sums the chosen experts' outputs by their routing weights.
    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let routes = self.route(net, input)?;
        self.apply_routed(net, input, routes)
    }

    /// Adds the shared expert, if the layer has one, to the routed experts' sum (DeepSeekMoE; Dai et al., 2024). With
    /// `has_gate`, a sigmoid gate multiplies the shared expert's output.
    pub fn apply_with_shared(&self, net: &mut Net, input: Value, has_gate: bool) -> Result<Value, ModelError> {
        let routed = self.apply(net, input)?;
        let shared_size = net.optional_size("expert_shared_feed_forward_length")?;
        let shared_count = net.optional_size("expert_shared_count")?;
        let intermediate_size = match (shared_size, shared_count) {
            (Some(size), _) => size,
            (None, Some(count)) => count * self.intermediate_size,
            (None, None) => return Ok(routed),
        };
        let mut shared = ffn::glu(net, "_shexp", input, intermediate_size, self.gating)?;
        if has_gate {
            let gate = net.linear("ffn_gate_inp_shexp", input, 1)?;
            let gate = net.activate(gate, Activation::Sigmoid);
            shared = net.multiply(shared, gate);
        }
        Ok(net.add(routed, shared, 1.0))
    }

    /// Like [`Moe::apply_routed`], for experts that are two-layer MLPs with this `activation`, and have no biases.
    pub fn apply_mlps(
        &self,
        net: &mut Net,
        input: Value,
        routes: Value,
        activation: Activation,
    ) -> Result<Value, ModelError> {
        let width = net.width(input);
        let up_scales = net.weight_scales("ffn_up_exps", self.count)?;
        let down_scales = net.weight_scales("ffn_down_exps", self.count)?;
        let up = net.matrix("ffn_up_exps", &[width, self.intermediate_size, self.count])?;
        let down = net.matrix("ffn_down_exps", &[self.intermediate_size, width, self.count])?;
        let projected = net.routed_product(input, up, routes, up_scales.as_ref());
        let activated = net.activate(projected, activation);
        let outputs = net.routed_product(activated, down, routes, down_scales.as_ref());
        Ok(net.combine(outputs, routes))
    }

    /// Runs the router, which gives each token's top k experts and their routing weights.
    pub fn route(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let router_logits = net.linear("ffn_gate_inp", input, self.count)?;
        Ok(net.route_by(router_logits, self.top_k, self.routing.clone()))
    }

    /// Runs the experts that `routes` chose, and sums their outputs by their routing weights.
    pub fn apply_routed(&self, net: &mut Net, input: Value, routes: Value) -> Result<Value, ModelError> {
        let width = net.width(input);
        let &Self { count, intermediate_size, .. } = self;
        let is_fused = net.has("ffn_gate_up_exps.weight");
        let gate_scales = net.weight_scales(if is_fused { "ffn_gate_up_exps" } else { "ffn_gate_exps" }, count)?;
        let up_scales = if is_fused { gate_scales.clone() } else { net.weight_scales("ffn_up_exps", count)? };
        let down_scales = net.weight_scales("ffn_down_exps", count)?;
        let [gate, up] = if is_fused {
            net.matrix_parts(
                "ffn_gate_up_exps",
                &[width, 2 * intermediate_size, count],
                &rearrange::split_runs([intermediate_size; 2], 1),
            )?
        } else {
            let shape = [width, intermediate_size, count];
            [net.matrix("ffn_gate_exps", &shape)?, net.matrix("ffn_up_exps", &shape)?]
        };
        let down = net.matrix("ffn_down_exps", &[intermediate_size, width, count])?;
        let linear =
            |net: &mut Net, input: Value, weight: WeightId, scales: Option<Vector>, bias: &str, rows: usize| {
                let mut product = net.routed_product(input, weight, routes, scales.as_ref());
                if net.has(bias) {
                    let bias = net.elements(bias, &[rows, count])?;
                    product = net.expert_bias(product, bias, routes);
                }
                Ok::<_, ModelError>(product)
            };
        let gate = linear(net, input, gate, gate_scales, "ffn_gate_exps.bias", intermediate_size)?;
        let up = linear(net, input, up, up_scales, "ffn_up_exps.bias", intermediate_size)?;
        let gated = net.gated_by(gate, up, self.gating);
        let outputs = linear(net, gated, down, down_scales, "ffn_down_exps.bias", width)?;
        Ok(net.combine(outputs, routes))
    }
}

/// The expert groups of DeepSeek's group-limited routing, or `None` if every group is kept.
fn groups(net: &Net, experts: usize, top_k: usize, by_top_two: bool) -> Result<Option<ExpertGroups>, ModelError> {
    let count = net.optional_size("expert_group_count")?.unwrap_or(1);
    let kept = net.optional_size("expert_group_used_count")?.unwrap_or(count);
    if kept == count {
        Ok(None)
    } else if !experts.is_multiple_of(count) || experts / count <= by_top_two.into() {
        Err(net.bad_value("expert_group_count", count, format!("a number of equal groups of the {experts} experts")))
    } else if kept > count || top_k > kept * (experts / count) {
        let expected = format!("at most {count}, and enough to hold the {top_k} experts that are used");
        Err(net.bad_value("expert_group_used_count", kept, expected))
    } else {
        Ok(Some(ExpertGroups { count, kept, by_top_two }))
    }
}
