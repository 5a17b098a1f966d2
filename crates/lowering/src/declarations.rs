//! Declares kernels' arguments in CUDA and in WGSL, and lists the constants that both share.

use std::fmt::Write;

use ingle_graph::{Index, LinearRecurrence, PAGE_TOKENS};

use crate::{
    args::{BufferArg, Fields, Signature, Type},
    functions::activation_constants,
    limits::{MAX_EXPERTS, MAX_HEAD_SIZE},
    metadata::{NO_ROW, RECORD_WORDS, index_field},
    stacks::MAX_STACKED,
};

/// The unsigned constants that every kernel's source starts with, by name.
pub fn shared_constants() -> impl Iterator<Item = (String, usize)> {
    let sizes = [
        ("RECORD_WORDS", RECORD_WORDS),
        ("POSITION", index_field(Index::Position)),
        ("NO_ROW", NO_ROW as usize),
        ("PAGE_TOKENS", PAGE_TOKENS),
        ("MAX_STACKED", MAX_STACKED),
        ("MAX_HEAD_SIZE", MAX_HEAD_SIZE),
        ("MAX_EXPERTS", MAX_EXPERTS),
        ("MAX_KEY_SIZE", LinearRecurrence::MAX_KEY_SIZE),
    ];
    sizes.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(activation_constants())
}

/// Declares a struct for each signature, and before them the types that they hold. A kernel takes one such struct,
/// which has a pointer for each buffer and then the parameters.
pub fn declare_in_cuda(signatures: &[Signature]) -> String {
    let mut source = String::new();
    for held in held_types(signatures) {
        match held {
            Type::Enum { name, variants } => {
                _ = writeln!(source, "enum class {name} : unsigned {{ {} }};", variants.join(", "));
            }
            Type::Struct { name, fields } => _ = writeln!(source, "struct {name} {{\n{}}};", cuda_fields(fields)),
            _ => {}
        }
    }
    for Signature { name, buffers, params, param_bytes } in signatures {
        _ = writeln!(source, "struct {name} {{");
        for BufferArg { name, element, count, is_written } in *buffers {
            let qualifier = if *is_written { "" } else { "const " };
            let pointer = if *count == 1 { format!("*{name}") } else { format!("*{name}[{count}]") };
            _ = writeln!(source, "    {qualifier}{};", cuda_field(&pointer, *element));
        }
        let pointers: usize = buffers.iter().map(|buffer| buffer.count).sum();
        let bytes = 8 * pointers + param_bytes.next_multiple_of(8);
        _ = writeln!(source, "{}}};\nstatic_assert(sizeof({name}) == {bytes});", cuda_fields(params));
    }
    source
}

fn cuda_fields(fields: Fields) -> String {
    let declare = |&field: &(&str, Type)| match field {
        ("base", Type::Struct { fields, .. }) => cuda_fields(fields),
        (name, of) => format!("    {};\n", cuda_field(name, of)),
    };
    fields.iter().map(declare).collect()
}

fn cuda_field(field: &str, of: Type) -> String {
    match of {
        Type::U8 => format!("unsigned char {field}"),
        Type::U32 => format!("unsigned {field}"),
        Type::F32 => format!("float {field}"),
        Type::Array(&element, len) => cuda_field(&format!("{field}[{len}]"), element),
        Type::Enum { name, .. } | Type::Struct { name, .. } => format!("{name} {field}"),
    }
}

/// Declares a kernel's buffers as bindings, and its parameters as the immediates `params`.
///
/// An array of buffers becomes `name_0`, `name_1` and so on, and `Form::Int8` the constant `Form_Int8`. Structs are
/// flattened, so that `rope.pairs` is `rope_pairs`: DirectX would start an inner one at a multiple of 16 bytes. An
/// array of words becomes a vector, which must start at such a multiple.
pub fn declare_in_wgsl(signature: Signature) -> String {
    let mut source = String::new();
    for held in held_types(&[signature]) {
        if let Type::Enum { name, variants } = held {
            for (number, variant) in variants.iter().enumerate() {
                _ = writeln!(source, "const {name}_{variant} = {number}u;");
            }
        }
    }
    let mut binding = 0;
    for buffer in signature.buffers {
        let access = if buffer.is_written { "read_write" } else { "read" };
        if let Type::Struct { name, fields } = buffer.element {
            _ = writeln!(source, "struct {name} {{\n{}}}", wgsl_fields("", fields));
        }
        let element = wgsl_type(buffer.element);
        for index in 0..buffer.count {
            let name = if buffer.count == 1 { buffer.name.to_owned() } else { format!("{}_{index}", buffer.name) };
            _ = writeln!(source, "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;");
            binding += 1;
        }
    }
    if !signature.params.is_empty() {
        _ = writeln!(source, "struct Params {{\n{}}}", wgsl_fields("", signature.params));
        source += "var<immediate> params: Params;\n";
    }
    source
}

fn wgsl_fields(prefix: &str, fields: Fields) -> String {
    let declare = |&field: &(&str, Type)| match field {
        ("base", Type::Struct { fields, .. }) => wgsl_fields(prefix, fields),
        (name, Type::Struct { fields, .. }) => wgsl_fields(&format!("{prefix}{name}_"), fields),
        (name, of) => format!("    {prefix}{name}: {},\n", wgsl_type(of)),
    };
    fields.iter().map(declare).collect()
}

fn wgsl_type(of: Type) -> String {
    match of {
        Type::U32 | Type::Enum { .. } => "u32".to_owned(),
        Type::F32 => "f32".to_owned(),
        Type::Array(&element, len) => format!("vec{len}<{}>", wgsl_type(element)),
        Type::Struct { name, .. } => name.to_owned(),
        Type::U8 => panic!("WGSL has no bytes"),
    }
}

/// All the types that the signatures hold, each once and after those that it holds.
fn held_types(signatures: &[Signature]) -> Vec<Type> {
    fn visit(own: Type, order: &mut Vec<Type>) {
        if let Type::Struct { fields, .. } = own {
            fields.iter().for_each(|&(_, of)| visit(of, order));
        }
        if !order.contains(&own) {
            order.push(own);
        }
    }
    let mut order = Vec::new();
    for signature in signatures {
        signature.buffers.iter().for_each(|buffer| visit(buffer.element, &mut order));
        signature.params.iter().for_each(|&(_, of)| visit(of, &mut order));
    }
    order
}
