//! Builds element-wise nodes, each of one stage. Fusion chains them.

use super::Builder;
use crate::{Activation, Elementwise, Gating, Op, Operand, Stage, Value, Vector};

impl Builder {
    /// Applies `activation` to each element of `input`.
    pub fn activate(&mut self, input: Value, activation: Activation) -> Value {
        self.stage("activate", input, Stage::Activate(activation))
    }

    /// Multiplies `input` by `factor`. A factor of 1 adds no node.
    pub fn scale(&mut self, input: Value, factor: f32) -> Value {
        if factor == 1.0 { input } else { self.stage("scale", input, Stage::Multiply(Operand::Constant(factor))) }
    }

    /// Multiplies element by element, broadcasting a narrower `right` as [`Operand::Value`] describes.
    pub fn multiply(&mut self, left: Value, right: Value) -> Value {
        self.stage("multiply", left, Stage::Multiply(Operand::Value(right)))
    }

    /// Adds `bias` to each row of `input`.
    pub fn bias(&mut self, input: Value, bias: Vector) -> Value {
        self.stage("bias", input, Stage::Add { scale: 1.0, operand: Operand::Vector(bias) })
    }

    /// Adds each chosen expert's part of `bias` to that expert's part of `input`.
    pub fn expert_bias(&mut self, input: Value, bias: Vector, routes: Value) -> Value {
        self.stage("bias", input, Stage::Add { scale: 1.0, operand: Operand::PerExpert { vectors: bias, routes } })
    }

    /// Computes `left + right × scale`.
    pub fn add(&mut self, left: Value, right: Value, scale: f32) -> Value {
        assert_eq!(self.width(left), self.width(right));
        self.stage("add", right, Stage::Add { scale, operand: Operand::Value(left) })
    }

    /// SwiGLU (Shazeer, 2020): `silu(gate) × up`.
    pub fn gated(&mut self, gate: Value, up: Value) -> Value {
        self.gated_by(gate, up, Gating::By(Activation::Silu))
    }

    /// A gated linear unit of `gate` and `up`, of the kind that `gating` names.
    pub fn gated_by(&mut self, gate: Value, up: Value, gating: Gating) -> Value {
        self.stage("gated", gate, Stage::Gate { gating, up })
    }

    /// Takes `input` through any one `stage`, to a value called `name`.
    pub fn stage(&mut self, name: &str, input: Value, stage: Stage) -> Value {
        let width = self.width(input);
        let fits = match &stage {
            Stage::Activate(_) => true,
            Stage::Gate { up, .. } => self.width(*up) == width,
            Stage::Multiply(operand) | Stage::Add { operand, .. } => match operand {
                Operand::Constant(_) => true,
                Operand::Vector(vector) => vector.len() == width,
                Operand::PerExpert { vectors, routes } => {
                    vectors.len().is_multiple_of(width / (self.width(*routes) / 2))
                }
                Operand::Value(value) => width.is_multiple_of(self.width(*value)),
            },
        };
        assert!(fits, "the operand of {name} does not fit rows of {width}");
        self.push(name, width, Op::Elementwise(Elementwise { input, stages: vec![stage] }))
    }
}
