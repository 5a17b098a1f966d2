//! Runs one step of an entry point by the names of its ports, whole or a piece at a time.

use crate::{EntryPoint, Error, Graph, Node, Op, Program, Step, Value};

/// A call of [`Task::advance`] ends with the node that brings it to this many multiplications.
const MULTIPLICATIONS_PER_PIECE: usize = 5_000_000_000;

/// A callback that is shown each value, row after row, as soon as it is computed.
pub type Observer<'a> = dyn FnMut(Value, &[f32]) + 'a;

/// One step on its way through an entry point. The program's other entry points may run between its pieces.
///
/// A name that the graph lacks is a mistake in the caller, and panics.
pub struct Task {
    entry_point: usize,
    step: Step,
    next_node: usize,
}

impl Task {
    /// Writes the rows of each of an entry point's `inputs`. Nothing runs yet.
    pub fn start(
        program: &mut dyn Program,
        entry_point: &str,
        step: Step,
        inputs: &[(&str, &[f32])],
    ) -> Result<Self, Error> {
        let entry_points = &program.graph().entry_points;
        let index = entry_points.iter().position(|entry| entry.name == entry_point).expect("the entry point exists");
        let task = Self { entry_point: index, step, next_node: entry_points[index].nodes.start };
        assert_eq!(inputs.len(), entry_points[index].inputs.len());
        for &(name, rows) in inputs {
            let value = task.entry_point(program).input(name).expect("the input exists");
            let info = &program.graph().values[value.0];
            assert_eq!(rows.len(), task.step.count(info.rows) * info.width, "the size of {name}");
            program.write(value, rows)?;
        }
        Ok(task)
    }

    /// The step that is being run.
    pub fn step(&self) -> &Step {
        &self.step
    }

    /// Submits a fraction of a second's work, and says whether that was the last of it.
    pub fn advance(&mut self, program: &mut dyn Program) -> Result<bool, Error> {
        let graph = program.graph();
        let last = self.entry_point(program).nodes.end;
        let mut end = self.next_node;
        let mut work = 0;
        while end < last && work < MULTIPLICATIONS_PER_PIECE {
            work += multiplications(graph, &graph.nodes[end], &self.step);
            end += 1;
        }
        self.submit_up_to(program, end)?;
        Ok(end == last)
    }

    /// Submits all the work that is left.
    pub fn finish(&mut self, program: &mut dyn Program) -> Result<(), Error> {
        let end = self.entry_point(program).nodes.end;
        self.submit_up_to(program, end)
    }

    /// Runs what is left one node at a time, and shows `observer` each value.
    pub fn observe(&mut self, program: &mut dyn Program, observer: &mut Observer) -> Result<(), Error> {
        for node in self.next_node..self.entry_point(program).nodes.end {
            self.submit_up_to(program, node + 1)?;
            for value in program.graph().nodes[node].outputs.clone() {
                observer(value, program.read(&self.step, value)?);
            }
        }
        Ok(())
    }

    /// Submits any work that is left, waits for it, and gives the rows of an output.
    pub fn read<'a>(&mut self, program: &'a mut dyn Program, output: &str) -> Result<&'a [f32], Error> {
        self.finish(program)?;
        let value = self.entry_point(program).output(output).expect("the output exists");
        program.read(&self.step, value)
    }

    fn entry_point<'a>(&self, program: &'a dyn Program) -> &'a EntryPoint {
        &program.graph().entry_points[self.entry_point]
    }

    fn submit_up_to(&mut self, program: &mut dyn Program, end: usize) -> Result<(), Error> {
        let nodes = std::mem::replace(&mut self.next_node, end)..end;
        if nodes.is_empty() { Ok(()) } else { program.submit(&self.step, nodes) }
    }
}

/// Roughly how many multiplications a node takes in a step.
fn multiplications(graph: &Graph, node: &Node, step: &Step) -> usize {
    let elements = |value: &Value| step.count(graph.values[value.0].rows) * graph.width(*value);
    let written: usize = node.outputs.iter().map(elements).sum();
    match &node.op {
        Op::MatMul(matmul) => written * graph.width(matmul.input),
        Op::Attention(_) => written * 2 * step.tokens().len(),
        _ => written,
    }
}
