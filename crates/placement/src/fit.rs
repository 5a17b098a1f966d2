//! Gives each layer, and then each node, an owner. Nothing here touches a device.

use ingle_graph::{Graph, Index, Limits, Op, WeightId};

use crate::{
    CPU, Device, GpuLayers, Owner, PlacementOptions,
    cut::computes,
    layers::{Layers, among_experts, cache_users},
    needs::{Needs, weights},
};

/// Who runs what.
pub struct Plan {
    /// Of each layer.
    layers: Vec<Owner>,
    /// Of each node: its layer's, or the CPU.
    pub owners: Vec<Owner>,
}

impl Plan {
    pub fn layers_on(&self, is_counted: impl Fn(Owner) -> bool) -> usize {
        self.layers.iter().filter(|&&owner| is_counted(owner)).count()
    }
}

/// All that is known before any layer is placed.
pub struct Problem<'a> {
    graph: &'a Graph,
    devices: &'a [Device],
    options: &'a PlacementOptions,
    layers: Layers,
    needs: Needs<'a>,
    /// The nodes that the user keeps on the CPU.
    held_back: Vec<bool>,
    /// For each device and node, why the one cannot run the other.
    objections: Vec<Vec<Option<String>>>,
}

impl<'a> Problem<'a> {
    pub fn new(graph: &'a Graph, limits: Limits, devices: &'a [Device], options: &'a PlacementOptions) -> Self {
        let layers = Layers::of(graph);
        let held_back = held_back(graph, &layers, options);
        let objections = devices.iter().map(|device| objections(graph, limits, device)).collect();
        Self { graph, devices, options, layers, needs: Needs::new(graph, limits, options), held_back, objections }
    }

    /// `rooms` has each device's bytes. No more than `most` layers leave the CPU.
    pub fn solve(&self, wanted: GpuLayers, rooms: &[Option<u64>], most: usize) -> Plan {
        let given = self.options.shares.iter().take(rooms.len()).any(|&share| share > 0.0);
        let shares: Vec<f64> = match rooms.iter().copied().collect::<Option<Vec<_>>>() {
            _ if given => self.options.shares.iter().take(rooms.len()).map(|&share| share.into()).collect(),
            Some(rooms) => rooms.into_iter().map(|room| room.max(1) as f64).collect(),
            None => vec![1.0; rooms.len()],
        };
        let most = most.min(self.layers.count);
        let fits = |plan: &Plan| self.needs(plan).zip(rooms).all(|(need, room)| room.is_none_or(|room| need <= room));
        match wanted {
            GpuLayers::All => self.dealt(most, &shares),
            GpuLayers::Last(count) => self.dealt(count.min(most), &shares),
            GpuLayers::Auto if given => {
                let mut plans = (1..=most).rev().map(|count| self.dealt(count, &shares));
                plans.find(fits).unwrap_or_else(|| self.dealt(0, &shares))
            }
            GpuLayers::Auto => Some(self.dealt(most, &shares)).filter(fits).unwrap_or_else(|| self.filled(most, fits)),
        }
    }

    /// The last `count` layers, dealt to the devices in runs as long as their shares.
    fn dealt(&self, count: usize, shares: &[f64]) -> Plan {
        let (first, total) = (self.layers.count - count, shares.iter().sum::<f64>());
        let (mut layers, mut owner) = (vec![CPU; first], CPU);
        for layer in first..self.layers.count {
            if self.layers.starts_afresh[layer] {
                let (place, mut sum) = ((layer - first) as f64 * total, 0.0);
                let is_reached = |share: &f64| {
                    sum += share;
                    sum * count as f64 > place
                };
                owner = 1 + shares.iter().position(is_reached).unwrap_or(0);
            }
            layers.push(owner);
        }
        self.plan(layers)
    }

    /// Fills one device after another, from the last layer and the last device backwards.
    fn filled(&self, most: usize, fits: impl Fn(&Plan) -> bool) -> Plan {
        let count = self.layers.count;
        let (mut best, mut end, mut owner) = (self.plan(vec![CPU; count]), count, self.devices.len());
        for start in (count - most..count).rev().filter(|&layer| self.layers.starts_afresh[layer]) {
            let with = |owner: Owner| {
                let mut layers = best.layers.clone();
                layers[start..end].fill(owner);
                (owner, self.plan(layers))
            };
            let Some(found) = (1..=owner).rev().map(with).find(|(_, plan)| fits(plan)) else { break };
            ((owner, best), end) = (found, start);
        }
        best
    }

    fn plan(&self, layers: Vec<Owner>) -> Plan {
        let nodes = &self.graph.nodes;
        let owner = |node: usize| match layers[self.layers.of_node[node]] {
            owner if owner == CPU || self.held_back[node] || self.objections[owner - 1][node].is_some() => CPU,
            owner => owner,
        };
        let mut owners: Vec<_> = (0..nodes.len()).map(owner).collect();
        // A step reads only a few rows of a token table, so it is on a device only if that multiplies by it too.
        for (place, node) in nodes.iter().enumerate() {
            let Op::Embed { table, by: Index::Token } = node.op else { continue };
            let products = nodes.iter().zip(&owners).filter(|(other, _)| matches!(other.op, Op::MatMul(_)));
            let mut own_products = products.filter(|&(_, &owner)| owner == owners[place]);
            if !own_products.any(|(other, _)| weights(other).contains(&table)) {
                owners[place] = CPU;
            }
        }
        Plan { layers, owners }
    }

    /// The bytes that each device needs.
    pub fn needs(&self, plan: &Plan) -> impl Iterator<Item = u64> {
        (1..=self.devices.len()).map(move |owner| {
            let own = self.graph.nodes.iter().zip(&plan.owners).filter(|&(node, &own)| own == owner && computes(node));
            self.needs.of(own.map(|(node, _)| node))
        })
    }

    /// A sentence on what would fit, if that is less than a plan that has failed.
    pub fn advice(&self, failed: &Plan, rooms: &[Option<u64>]) -> Option<String> {
        let (all, context) = (self.layers.count, self.options.context);
        let [failed, fitting] =
            [failed, &self.solve(GpuLayers::Auto, rooms, all)].map(|plan| plan.layers_on(|owner| owner != CPU));
        (fitting < failed).then(|| {
            format!("With a context of {context} tokens, {fitting} of the {all} layers would fit: use -ngl auto.")
        })
    }

    /// A sentence for each device, and one for each reason that sends nodes from it to the CPU.
    pub fn describe(&self, plan: &Plan) -> Vec<String> {
        let (mut lines, all) = (Vec::new(), self.layers.count);
        for ((Device { name, .. }, need), owner) in self.devices.iter().zip(self.needs(plan)).zip(1..) {
            let (own, megabytes) = (plan.layers_on(|other| other == owner), need.div_ceil(1_000_000));
            lines.push(format!("{name} has {own} of {all} layers, in about {megabytes} MB."));
            let mut reasons = Vec::<(&str, usize, usize)>::new();
            for (node, reason) in self.objections[owner - 1].iter().enumerate() {
                let is_own = plan.layers[self.layers.of_node[node]] == owner;
                let Some(reason) = reason.as_deref().filter(|_| is_own) else { continue };
                match reasons.iter_mut().find(|(other, ..)| *other == reason) {
                    Some((.., others)) => *others += 1,
                    None => reasons.push((reason, node, 0)),
                }
            }
            lines.extend(reasons.into_iter().map(|(reason, node, others)| {
                let first = &self.graph.values[self.graph.nodes[node].outputs[0].0].name;
                let others = if others > 0 { format!(" and {others} more") } else { String::new() };
                format!("The CPU runs {first}{others}, which {name} cannot: {}.", reason.trim_end_matches('.'))
            }));
        }
        lines
    }
}

/// Whether the user keeps each node on the CPU. Among experts, a node without weights stays with its inputs.
fn held_back(graph: &Graph, layers: &Layers, options: &PlacementOptions) -> Vec<bool> {
    let is_named =
        |id: &WeightId| options.cpu_tensors.iter().any(|pattern| pattern.is_match(&graph.weights[id.0].name));
    let mut from_held_expert = vec![false; graph.values.len()];
    let mut held = Vec::new();
    for ((node, among), &layer) in graph.nodes.iter().zip(among_experts(graph)).zip(&layers.of_node) {
        let weights = weights(node);
        let follows = weights.is_empty() && node.op.inputs().iter().any(|input| from_held_expert[input.0]);
        let is_held = weights.iter().any(is_named) || among && (follows || layer < options.cpu_experts);
        for output in &node.outputs {
            from_held_expert[output.0] = among && is_held;
        }
        held.push(is_held);
    }
    held
}

/// Cached keys have one owner, so an unsupported_op to one of their users holds for them all.
fn objections(graph: &Graph, limits: Limits, device: &Device) -> Vec<Option<String>> {
    let unsupported_op = |node| computes(node).then(|| device.backend.unsupported_op(graph, node, limits)).flatten();
    let mut objections: Vec<_> = graph.nodes.iter().map(unsupported_op).collect();
    let users = cache_users(graph);
    for &(user, writer) in &users {
        objections[writer] = objections[writer].clone().or(objections[user].take());
    }
    users.into_iter().for_each(|(user, writer)| objections[user] = objections[writer].clone());
    objections
}
