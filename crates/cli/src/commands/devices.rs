//! `ingle devices`.

use std::io::{self, Write};

use ingle_cpu::{Cpu, Isa};

pub fn list() -> anyhow::Result<()> {
    let (cpu, sets) = (Cpu::new(None)?, Isa::available().into_iter().map(Isa::name).collect::<Vec<_>>().join(", "));
    Ok(writeln!(io::stdout(), "cpu: {}, {} threads (INGLE_ISA may be: {sets})", cpu.isa().name(), cpu.threads())?)
}
