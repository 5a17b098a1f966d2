//! `ingle trace`.

use std::io::{self, BufWriter, Write};

use ingle_workshop::Pattern;

use crate::{
    flags::{ModelName, Threads},
    input::Prompt,
    overrides::OverrideFlags,
    placement::TensorPlacementFlags,
    usage::usage_error,
};

/// How many rows and columns are shown at each end of a value.
const EDGE: usize = 3;

#[derive(clap::Args)]
pub struct Trace {
    #[command(flatten)]
    name: ModelName,
    #[command(flatten)]
    prompt: Prompt,
    /// Show only the nodes whose names match this regular expression
    #[arg(long, alias = "tensor-filter", value_name = "PATTERN")]
    filter: Option<Pattern>,
    /// Print every element in full, not only the corners
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    placement: TensorPlacementFlags,
    #[command(flatten)]
    overrides: OverrideFlags,
}

impl Trace {
    pub fn run(self) -> anyhow::Result<()> {
        let prompt =
            self.prompt.read(false)?.ok_or_else(|| usage_error("There is no text to trace. Give it with -p or -f."))?;
        let filter = self.filter.map_or(String::new(), |filter| filter.to_string());
        let mut options = ingle::LoadOptions::default();
        let mut out = BufWriter::new(io::stdout());
        let mut written = Ok(());
        options.threads = Some(self.threads.count());
        self.placement.apply(&mut options);
        self.overrides.apply(&mut options);
        ingle::trace(self.name.locate()?, &options, &prompt, &filter, |node| {
            if written.is_ok() {
                written = print(node, self.all, &mut out);
            }
        })?;
        Ok(written.and_then(|()| out.flush())?)
    }
}

fn print(ingle::Node { name, shape, values, .. }: ingle::Node, all: bool, out: &mut impl Write) -> io::Result<()> {
    // The indices to show, with `None` for a gap.
    let shown = |len: usize| -> Vec<_> {
        match all || len <= 2 * EDGE {
            true => (0..len).map(Some).collect(),
            false => (0..EDGE).map(Some).chain([None]).chain((len - EDGE..len).map(Some)).collect(),
        }
    };
    writeln!(out, "{name} {shape:?} sum = {:.6}", values.iter().copied().map(f64::from).sum::<f64>())?;
    let [rows, columns] = shape;
    for row in shown(rows) {
        for column in shown(columns) {
            match row.zip(column).map(|(row, column)| values[row * columns + column]) {
                Some(value) if all => write!(out, " {value:?}"),
                Some(value) => write!(out, " {value:11.4}"),
                None => write!(out, " {:>11}", "…"),
            }?;
        }
        writeln!(out)?;
    }
    Ok(())
}
