//! Puts calls of the [`Meter`] among a compiled template's instructions.
//!
//! A guard is a test, which no template can name, of a copy of the value on top of the stack.

use minijinja::{
    Environment, Error, State, Value,
    machinery::{Instruction, Instructions},
    value::ValueOrKwargs,
};

use super::meter::Meter;

const TICK: &str = "guard:tick";
const TRACK: &str = "guard:track";
const MEASURE: &str = "guard:measure";
const PRINT: &str = "guard:print";
const PRINT_RAW: &str = "guard:print_raw";
const ASSIGN: &str = "guard:assign";

/// The meter ticks after every so many instructions, and in each turn of a loop.
const TICK_INTERVAL: usize = 64;
/// Has a test looked up by its name, since the slots for that are the template's own.
const NO_SLOT: u8 = u8::MAX;

/// These filters and methods give no more than they are given, so their results need not be walked.
const SELECTING: [&str; 12] =
    ["select", "reject", "selectattr", "rejectattr", "list", "sort", "unique", "first", "last", "default", "d", "get"];

pub fn add_tests(environment: &mut Environment) {
    let passed = |result: Result<(), Error>| result.map(|()| true);
    environment.add_test(TICK, move |state: &mut State| passed(Meter::of(state).tick()));
    environment.add_test(TRACK, move |state: &mut State, value: Value| passed(Meter::of(state).track(&value)));
    environment.add_test(MEASURE, move |state: &mut State, value: ValueOrKwargs| {
        passed(Meter::of(state).measure(&value.into()).map(drop))
    });
    environment.add_test(PRINT, move |state: &mut State, value: Value| {
        let meter = Meter::of(state);
        let bytes = value.as_str().map_or_else(|| meter.measure(&value), |text| Ok(text.len()))?;
        passed(meter.print(bytes))
    });
    environment.add_test(PRINT_RAW, move |state: &mut State, bytes: usize| passed(Meter::of(state).print(bytes)));
    environment.add_test(ASSIGN, move |state: &mut State, value: Value, name: Value| {
        passed(Meter::of(state).assign(name.as_str().unwrap_or_default(), &value))
    });
}

/// The same program, with its guards.
pub fn guarded<'source>(original: &Instructions<'source>) -> Instructions<'source> {
    let mut guarded = Instructions::new(original.name(), original.source());
    // Where each of the original's instructions begins, with the guards before it.
    let mut starts = Vec::new();
    let mut length = 0;
    let mut expansion = Vec::new();
    while let Some(instruction) = original.get(starts.len() as u32) {
        let line = original.get_line(starts.len() as u32).unwrap_or(1);
        starts.push(length);
        if starts.len() % TICK_INTERVAL == 0 {
            expansion.extend(test(TICK, 0));
        }
        expand(instruction, &mut expansion);
        for instruction in expansion.drain(..) {
            length = guarded.add_with_line(instruction, line as u16) + 1;
        }
    }
    starts.push(length);
    for index in 0..length {
        use Instruction::{BuildMacro, Iterate, Jump, JumpIfFalse, JumpIfFalseOrPop, JumpIfTrueOrPop};
        if let Some(
            Iterate(target)
            | Jump(target)
            | JumpIfFalse(target)
            | JumpIfFalseOrPop(target)
            | JumpIfTrueOrPop(target)
            | BuildMacro(_, target, _),
        ) = guarded.get_mut(index)
        {
            *target = starts[*target as usize];
        }
    }
    guarded
}

/// Adds `instruction` to `out`, between its guards.
fn expand<'source>(instruction: &Instruction<'source>, out: &mut Vec<Instruction<'source>>) {
    use Instruction::*;
    match instruction {
        Iterate(_) | CallFunction(..) | CallMethod(..) | CallObject(_) | FastRecurse | CallBlock(_) => {
            out.extend(test(TICK, 0))
        }
        Emit => {
            out.push(DupTop);
            out.extend(test(PRINT, 1));
        }
        EmitRaw(text) => {
            out.push(LoadConst(text.len().into()));
            out.extend(test(PRINT_RAW, 1));
        }
        // The namespace is on top, and the value below it.
        SetAttr(name) => {
            out.extend([Swap, DupTop, LoadConst((*name).into())]);
            out.extend(test(ASSIGN, 2));
            out.push(Swap);
        }
        _ => {}
    }
    out.push(instruction.clone());
    let guard = match instruction {
        ApplyFilter(name, ..) | CallMethod(name, _) if SELECTING.contains(name) => TRACK,
        StringConcat | Slice | EndCapture => TRACK,
        // The compiler works out such as `[0] * 9999`.
        LoadConst(value) if value.as_object().is_some() => MEASURE,
        Add | Mul | BuildList(_) | BuildTuple(_) | BuildMap(_) => MEASURE,
        ApplyFilter(..) | CallMethod(..) | CallFunction(..) | CallObject(_) => MEASURE,
        _ => return,
    };
    out.push(DupTop);
    out.extend(test(guard, 1));
}

/// Gives the guard `name` so many `arguments` from the stack.
fn test(name: &'static str, arguments: u16) -> [Instruction<'static>; 2] {
    [Instruction::PerformTest(name, Some(arguments), NO_SLOT), Instruction::DiscardTop]
}
