//! The kernel parameters that both back ends make of an op's options.

use ingle_graph::{
    Activation, Attention, Epilogue, Gating, Graph, Mask, MatMul, Op, Rope, RopeLayout, Routing, Step, Value,
};

use crate::{StackedMatMul, StepMetadata, kernel_types};

kernel_types! {
    /// An activation function, or a gate that is more than one.
    pub enum FunctionKind {
        /// GELU, by the error function.
        Gelu,
        /// GELU's tanh approximation.
        GeluTanh,
        /// SiLU.
        Silu,
        /// The logistic function.
        Sigmoid,
        /// The hyperbolic tangent.
        Tanh,
        /// A clamp to the limit, on both sides of zero.
        Clamp,
        /// [`Gating::ClampedSwiGlu`].
        ClampedSwiGlu,
    }

    /// An activation function or a gate, with its option.
    pub struct FunctionParams {
        /// Which function it is.
        pub kind: FunctionKind,
        /// The limit of a function that has one.
        pub limit: f32,
    }

    /// RoPE (Su et al., 2021). The host works out the cosines and sines, since a GPU's are poor at large angles.
    #[derive(Default)]
    pub struct RopeParams {
        /// Where the cosines and sines start in the step's metadata.
        pub angles: u32,
        /// The pairs of elements in a head that are rotated. Zero is no RoPE.
        pub pairs: u32,
        /// Whether a pair has an element in each half, or two neighbours.
        pub halves: u32,
    }

    /// Which element-wise op a kernel runs.
    pub enum ElementwiseKind {
        /// [`Op::Select`].
        Select,
        /// [`Op::Scale`].
        Scale,
        /// [`Op::Bias`], without routes.
        Bias,
        /// [`Op::Bias`], with routes on the right.
        ExpertBias,
        /// [`Op::Add`].
        Add,
        /// [`Op::Multiply`].
        Multiply,
        /// [`Op::Slice`].
        Slice,
        /// [`Op::Concat`].
        Concat,
        /// [`Op::Gated`].
        Gated,
        /// [`Op::Activate`].
        Activate,
        /// [`Op::Rope`].
        Rope,
        /// [`Op::Combine`], with routes on the right.
        Combine,
    }

    /// The sizes and options of an element-wise op.
    pub struct ElementwiseParams {
        /// Which op it is.
        pub kind: ElementwiseKind,
        /// The elements in a row of the output.
        pub width: u32,
        /// The elements in a row of the first input.
        pub left_width: u32,
        /// The elements in a row of the second input.
        pub right_width: u32,
        /// The factor of a scaling, or of an addition's second input.
        pub factor: f32,
        /// The function of an activation or a gate.
        pub function: FunctionParams,
        /// The elements in a head that RoPE rotates.
        pub head_size: u32,
        /// The rotation of an [`Op::Rope`].
        pub rope: RopeParams,
    }

    /// The sizes and options of an [`Op::Route`].
    pub struct RouteParams {
        /// The experts that are chosen from.
        pub experts: u32,
        /// The experts that a token is routed to.
        pub top_k: u32,
        /// Whether probabilities come from a sigmoid, or from a softmax.
        pub sigmoid: u32,
        /// Whether the routing weights are left as they are, or scaled to a sum of one.
        pub unnormalized: u32,
        /// Whether experts are ranked by probability plus bias, or by score.
        pub by_probability: u32,
        /// The groups that the experts are in. Zero is no grouping.
        pub groups: u32,
        /// The best groups, whose experts may be chosen.
        pub kept: u32,
        /// Whether a group is ranked by its best two experts, or by its best one.
        pub by_top_two: u32,
    }

    /// Where the positions that a row attends to end.
    pub enum MaskKind {
        /// [`Mask::Causal`].
        Causal,
        /// [`Mask::Bidirectional`].
        Bidirectional,
        /// [`Mask::Cross`].
        Cross,
    }

    /// Attention's mask, and how it scores the positions that it sees.
    pub struct ScoringParams {
        /// The kind of mask.
        pub mask: MaskKind,
        /// The positions in a sliding window. It is the largest word if there is none.
        pub window: u32,
        /// The positions that cross-attention sees.
        pub context: u32,
        /// The factor of a query's product with a key.
        pub scale: f32,
        /// The positions between two steps of the attention temperature.
        pub temperature_period: u32,
        /// How much the attention temperature adds. Zero is none.
        pub temperature_beta: f32,
        /// The soft cap of the scores. Zero is none.
        pub soft_cap: f32,
        /// Whether each head has an attention sink.
        pub has_sinks: u32,
    }

    /// What a matmul's kernel does with a product before it is written.
    pub enum EpilogueKind {
        /// The product is written as it is.
        Write,
        /// The product is scaled, and added to a residual.
        Add,
        /// Each even row is the gate of the row after it.
        GatedPairs,
        /// A gate of another format is already in the output.
        GatedByOutput,
    }

    /// The epilogue that a kernel applies to a stack's products.
    pub struct EpilogueParams {
        /// Which epilogue it is.
        pub kind: EpilogueKind,
        /// The factor of a product that is added to a residual.
        pub factor: f32,
        /// The function of a gate.
        pub function: FunctionParams,
    }
}

impl FunctionParams {
    /// Fills the field of an op that applies no function.
    const UNUSED: Self = Self { kind: FunctionKind::Gelu, limit: 0.0 };

    fn of(gating: Gating) -> Self {
        let (kind, limit) = match gating {
            Gating::By(Activation::Gelu) => (FunctionKind::Gelu, 0.0),
            Gating::By(Activation::GeluTanh) => (FunctionKind::GeluTanh, 0.0),
            Gating::By(Activation::Silu) => (FunctionKind::Silu, 0.0),
            Gating::By(Activation::Sigmoid) => (FunctionKind::Sigmoid, 0.0),
            Gating::By(Activation::Tanh) => (FunctionKind::Tanh, 0.0),
            Gating::By(Activation::Clamp(limit)) => (FunctionKind::Clamp, limit),
            Gating::ClampedSwiGlu(limit) => (FunctionKind::ClampedSwiGlu, limit),
        };
        Self { kind, limit }
    }
}

impl RopeParams {
    /// The parameters of one of the graph's RoPEs, or of none, in the step that `metadata` holds.
    pub fn of(rope: Option<&Rope>, metadata: &StepMetadata) -> Self {
        let Some(rope) = rope else { return Self::default() };
        Self {
            angles: metadata.angles(rope) as u32,
            pairs: rope.frequencies.len() as u32,
            halves: (rope.layout == RopeLayout::Halves).into(),
        }
    }
}

/// An element-wise op, as its kernel takes it.
pub struct ElementwiseOp {
    /// The first input.
    pub left: Value,
    /// The second input, or the first again.
    pub right: Value,
    /// The op's sizes and options.
    pub params: ElementwiseParams,
}

impl ElementwiseOp {
    /// Lowers `op`, which must be element-wise.
    pub fn of(graph: &Graph, metadata: &StepMetadata, op: &Op, output: Value) -> Self {
        let (kind, left, right) = match *op {
            Op::Select { input } => (ElementwiseKind::Select, input, input),
            Op::Scale { input, .. } => (ElementwiseKind::Scale, input, input),
            Op::Bias { input, routes: None, .. } => (ElementwiseKind::Bias, input, input),
            Op::Bias { input, routes: Some(routes), .. } => (ElementwiseKind::ExpertBias, input, routes),
            Op::Add { left, right, .. } => (ElementwiseKind::Add, left, right),
            Op::Multiply { left, right } => (ElementwiseKind::Multiply, left, right),
            Op::Slice { input, .. } => (ElementwiseKind::Slice, input, input),
            Op::Concat { left, right } => (ElementwiseKind::Concat, left, right),
            Op::Gated { gate, up, .. } => (ElementwiseKind::Gated, gate, up),
            Op::Activate { input, .. } => (ElementwiseKind::Activate, input, input),
            Op::Rope { input, .. } => (ElementwiseKind::Rope, input, input),
            Op::Combine { experts, routes } => (ElementwiseKind::Combine, experts, routes),
            _ => unreachable!("the others have kernels of their own"),
        };
        let mut params = ElementwiseParams {
            kind,
            width: graph.width(output) as u32,
            left_width: graph.width(left) as u32,
            right_width: graph.width(right) as u32,
            factor: 1.0,
            function: FunctionParams::UNUSED,
            head_size: 1,
            rope: RopeParams::default(),
        };
        match *op {
            Op::Scale { factor, .. } | Op::Add { scale: factor, .. } => params.factor = factor,
            Op::Gated { gating, .. } => params.function = FunctionParams::of(gating),
            Op::Activate { activation, .. } => params.function = FunctionParams::of(Gating::By(activation)),
            Op::Rope { ref rope, .. } => {
                params.head_size = rope.head_size as u32;
                params.rope = RopeParams::of(Some(rope), metadata);
            }
            _ => {}
        }
        Self { left, right, params }
    }
}

impl RouteParams {
    /// The parameters for choosing `top_k` of so many `experts`.
    pub fn of(experts: usize, top_k: usize, routing: &Routing) -> Self {
        let groups = routing.groups;
        Self {
            experts: experts as u32,
            top_k: top_k as u32,
            sigmoid: routing.sigmoid.into(),
            unnormalized: routing.unnormalized.into(),
            by_probability: (routing.bias.is_some() || groups.is_some()).into(),
            groups: groups.map_or(0, |groups| groups.count as u32),
            kept: groups.map_or(0, |groups| groups.kept as u32),
            by_top_two: groups.is_some_and(|groups| groups.by_top_two).into(),
        }
    }
}

impl ScoringParams {
    /// The parameters of an attention op in a step.
    pub fn of(op: &Attention, step: &Step) -> Self {
        // No position reaches the largest word, so it serves for any length beyond it.
        let saturated = |positions: usize| u32::try_from(positions).unwrap_or(u32::MAX);
        let scoring = &op.scoring;
        Self {
            mask: match op.mask {
                Mask::Causal => MaskKind::Causal,
                Mask::Bidirectional => MaskKind::Bidirectional,
                Mask::Cross => MaskKind::Cross,
            },
            window: op.window.map_or(u32::MAX, saturated),
            context: step.context() as u32,
            scale: scoring.scale,
            temperature_period: scoring.temperature.map_or(u32::MAX, |own| saturated(own.period.max(1))),
            temperature_beta: scoring.temperature.map_or(0.0, |own| own.beta),
            soft_cap: scoring.soft_cap.unwrap_or(0.0),
            has_sinks: scoring.sinks.is_some().into(),
        }
    }
}

impl EpilogueParams {
    /// The epilogue of one of a matmul's stacks.
    pub fn of<Buffer>(matmul: &MatMul, stacked: &StackedMatMul<Buffer>) -> Self {
        let write = Self { kind: EpilogueKind::Write, factor: 0.0, function: FunctionParams::UNUSED };
        match matmul.epilogue {
            Epilogue::Add { scale, .. } => Self { kind: EpilogueKind::Add, factor: scale, ..write },
            Epilogue::Gated(gating) if stacked.projections.end == 2 => {
                let has_gate = stacked.projections.start == 0;
                let kind = if has_gate { EpilogueKind::GatedPairs } else { EpilogueKind::GatedByOutput };
                Self { kind, function: FunctionParams::of(gating), ..write }
            }
            Epilogue::Gated(_) | Epilogue::Separate => write,
        }
    }
}

/// The value that a matmul's epilogue adds its products to, if it has one.
pub fn residual(matmul: &MatMul) -> Option<Value> {
    match matmul.epilogue {
        Epilogue::Add { left, .. } => Some(left),
        Epilogue::Gated(_) | Epilogue::Separate => None,
    }
}
