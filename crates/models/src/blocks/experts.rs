//! A mixture of experts.

use ingle_graph::{Activation, ExpertGroups, Gating, Routing, Value, WeightId};

use super::feed_forward::{self, SILU};
use crate::{Fault, net::Net, rearrange};

/// One layer's experts. An architecture may change what [`Experts::load`] gives.
pub struct Experts {
    pub count: usize,
    pub used: usize,
    pub inner: usize,
    pub gating: Gating,
    pub routing: Routing,
}

impl Experts {
    /// `normalized` is whether the chosen shares are divided by their sum, where the file does not say.
    pub fn load(net: &mut Net, normalized: bool) -> Result<Self, Fault> {
        let (count, used) = (net.size("expert_count")?, net.size("expert_used_count")?);
        if used > count {
            return Err(net.bad_value("expert_used_count", used, format!("at most the {count} experts")));
        }
        let inner = match net.optional_size("expert_feed_forward_length")? {
            Some(inner) => inner,
            None => net.size("feed_forward_length")?,
        };
        let bias = net.optional_vector("exp_probs_b.bias", count)?;
        let sigmoid = match net.optional_size("expert_gating_func")? {
            None => bias.is_some(),
            Some(1) => false,
            Some(2) => true,
            Some(other) => return Err(Fault::Unsupported(format!("expert_gating_func = {other}"))),
        };
        let scale = net.factor("expert_weights_scale")?.filter(|&scale| scale != 1.0);
        let routing = Routing {
            sigmoid,
            unnormalized: !net.optional("expert_weights_norm")?.unwrap_or(normalized),
            groups: groups(net, count, used, bias.is_some())?,
            bias,
            gains: scale.map(|scale| vec![scale; count].into()),
        };
        Ok(Self { count, used, inner, gating: SILU, routing })
    }

    /// The routed experts' sum.
    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let routes = self.route(net, input)?;
        self.apply_routed(net, input, routes)
    }

    /// That, plus the expert that every token goes to, if there is one, times its own gate if it `has_gate`.
    pub fn apply_with_shared(&self, net: &mut Net, input: Value, has_gate: bool) -> Result<Value, Fault> {
        let routed = self.apply(net, input)?;
        let inner = match (
            net.optional_size("expert_shared_feed_forward_length")?,
            net.optional_size("expert_shared_count")?,
        ) {
            (Some(inner), _) => inner,
            (None, Some(count)) => count * self.inner,
            (None, None) => return Ok(routed),
        };
        let mut shared = feed_forward::gated_with(net, "_shexp", input, inner, self.gating)?;
        if has_gate {
            let gate = net.linear("ffn_gate_inp_shexp", input, 1)?;
            let gate = net.activate(gate, Activation::Sigmoid);
            shared = net.multiply(shared, gate);
        }
        Ok(net.add(routed, shared, 1.0))
    }

    pub fn route(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let scores = net.linear("ffn_gate_inp", input, self.count)?;
        Ok(net.route_by(scores, self.used, self.routing.clone()))
    }

    pub fn apply_routed(&self, net: &mut Net, input: Value, routes: Value) -> Result<Value, Fault> {
        let (width, &Self { count, inner, .. }) = (net.width(input), self);
        let is_fused = net.has("ffn_gate_up_exps.weight");
        // The scales come before any product, so that experts on another device run there in one stretch.
        let gate_scales =
            self.routed_scales(net, if is_fused { "ffn_gate_up_exps" } else { "ffn_gate_exps" }, routes)?;
        let up_scales = if is_fused { gate_scales } else { self.routed_scales(net, "ffn_up_exps", routes)? };
        let down_scales = self.routed_scales(net, "ffn_down_exps", routes)?;
        let [gate, up] = if is_fused {
            net.matrix_parts("ffn_gate_up_exps", &[width, 2 * inner, count], &rearrange::dealt([inner; 2], 1))?
        } else {
            let shape = [width, inner, count];
            [net.matrix("ffn_gate_exps", &shape)?, net.matrix("ffn_up_exps", &shape)?]
        };
        let down = net.matrix("ffn_down_exps", &[inner, width, count])?;
        let product =
            |net: &mut Net, input: Value, weight: WeightId, scales: Option<Value>, bias: &str, rows: usize| {
                let mut product = net.matmul(input, weight, Some(routes));
                if let Some(scales) = scales {
                    let scaled = net.multiply(product, scales);
                    net.scaled.insert(product, scaled);
                    product = scaled;
                }
                let bias = net.has(bias).then(|| net.numbers(bias, &[rows, count])).transpose()?;
                Ok::<_, Fault>(bias.map_or(product, |bias| net.expert_bias(product, bias, routes)))
            };
        let gate = product(net, input, gate, gate_scales, "ffn_gate_exps.bias", inner)?;
        let up = product(net, input, up, up_scales, "ffn_up_exps.bias", inner)?;
        let gated = net.gated_by(gate, up, self.gating);
        let outputs = product(net, gated, down, down_scales, "ffn_down_exps.bias", width)?;
        Ok(net.combine(outputs, routes))
    }

    /// The entry of `name.scale` for each expert that `routes` chose, if the model has that tensor.
    fn routed_scales(&self, net: &mut Net, name: &str, routes: Value) -> Result<Option<Value>, Fault> {
        let Some(scales) = net.weight_scales(name, self.count)? else { return Ok(None) };
        // As a bias on zeros, which is the one op that looks up by expert.
        let chosen = net.slice(routes, std::iter::once(0..self.used));
        let zeros = net.scale(chosen, 0.0);
        Ok(Some(net.expert_bias(zeros, scales, routes)))
    }
}

/// The groups that narrow the choice, if any do.
fn groups(net: &Net, experts: usize, used: usize, by_two: bool) -> Result<Option<ExpertGroups>, Fault> {
    let count = net.optional_size("expert_group_count")?.unwrap_or(1);
    let kept = net.optional_size("expert_group_used_count")?.unwrap_or(count);
    if kept == count {
        Ok(None)
    } else if !experts.is_multiple_of(count) || experts / count <= by_two.into() {
        Err(net.bad_value("expert_group_count", count, format!("a number of equal groups of the {experts} experts")))
    } else if kept > count || used > kept * (experts / count) {
        let expected = format!("at most {count}, and enough to hold the {used} experts that are used");
        Err(net.bad_value("expert_group_used_count", kept, expected))
    } else {
        Ok(Some(ExpertGroups { count, kept, by_two }))
    }
}
