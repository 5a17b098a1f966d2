//! Declares Rust's `#[repr(C)]` parameter structs in CUDA and in WGSL, so that the host and a kernel cannot disagree.
//!
//! A struct has no padding, which `NoUninit` checks when it is compiled. So its fields' order gives its layout.

use std::fmt::Write;

use bytemuck::{NoUninit, Pod};

/// A type that a kernel's parameters may hold. Structs and enums get it from [`kernel_types!`](crate::kernel_types).
pub trait Param: NoUninit {
    /// How the type is declared to a kernel.
    const TYPE: Type;
}

/// A description of a [`Param`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// An unsigned word, which also holds counts and flags.
    U32,
    /// A float.
    F32,
    /// A device address, which only CUDA has.
    Pointer {
        /// C's name for what is pointed to.
        to: &'static str,
        /// Whether the kernel may write through it.
        is_mutable: bool,
    },
    /// An element type and a length.
    Array(&'static Type, usize),
    /// A word that holds one of some kinds.
    Enum {
        /// The enum's name.
        name: &'static str,
        /// The variants' names. They are numbered from zero.
        variants: &'static [&'static str],
    },
    /// A struct.
    Struct {
        /// The struct's name.
        name: &'static str,
        /// The struct's size.
        bytes: usize,
        /// Each field's name and type.
        fields: &'static [(&'static str, Type)],
    },
}

impl Param for u32 {
    const TYPE: Type = Type::U32;
}

impl Param for f32 {
    const TYPE: Type = Type::F32;
}

impl<T: Param + Pod> Param for [T; 4] {
    const TYPE: Type = Type::Array(&T::TYPE, 4);
}

/// Defines structs and enums that kernels take, each of which is a [`Param`].
#[macro_export]
macro_rules! kernel_types {
    () => {};
    (
        $(#[$attribute:meta])*
        pub struct $name:ident { $($(#[$field_attribute:meta])* pub $field:ident: $type:ty,)* }
        $($rest:tt)*
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq, bytemuck::NoUninit)]
        #[repr(C)]
        pub struct $name { $($(#[$field_attribute])* pub $field: $type,)* }

        impl $crate::Param for $name {
            const TYPE: $crate::Type = $crate::Type::Struct {
                name: stringify!($name),
                bytes: size_of::<Self>(),
                fields: &[$((stringify!($field), <$type as $crate::Param>::TYPE)),*],
            };
        }

        $crate::kernel_types! { $($rest)* }
    };
    (
        $(#[$attribute:meta])*
        pub enum $name:ident { $($(#[$variant_attribute:meta])* $variant:ident,)* }
        $($rest:tt)*
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq, bytemuck::NoUninit)]
        #[repr(u32)]
        pub enum $name { $($(#[$variant_attribute])* $variant,)* }

        impl $crate::Param for $name {
            const TYPE: $crate::Type =
                $crate::Type::Enum { name: stringify!($name), variants: &[$(stringify!($variant)),*] };
        }

        $crate::kernel_types! { $($rest)* }
    };
}

/// Declares `types` in CUDA, with the structs and enums that they hold.
pub fn declare_in_cuda(types: &[Type]) -> String {
    let mut source = String::new();
    for declared in in_dependency_order(types) {
        match declared {
            Type::Enum { name, variants } => {
                _ = writeln!(source, "enum class {name} : unsigned {{ {} }};", variants.join(", "));
            }
            Type::Struct { name, bytes, fields } => {
                let fields: String =
                    fields.iter().map(|&(name, of)| format!("    {};\n", cuda_field(name, of))).collect();
                _ = writeln!(source, "struct {name} {{\n{fields}}};\nstatic_assert(sizeof({name}) == {bytes});");
            }
            _ => {}
        }
    }
    source
}

fn cuda_field(field: &str, of: Type) -> String {
    match of {
        Type::U32 => format!("unsigned {field}"),
        Type::F32 => format!("float {field}"),
        Type::Pointer { to, is_mutable: true } => format!("{to} *{field}"),
        Type::Pointer { to, is_mutable: false } => format!("const {to} *{field}"),
        Type::Array(&element, len) => cuda_field(&format!("{field}[{len}]"), element),
        Type::Enum { name, .. } | Type::Struct { name, .. } => format!("{name} {field}"),
    }
}

/// Declares `types` in WGSL, with the enums that they hold. `MaskKind::Causal` becomes the constant `MaskKind_Causal`.
///
/// Structs are flattened, so that `rope.pairs` is `rope_pairs`: DirectX would start an inner one at a multiple of 16
/// bytes. An array becomes a vector, which must start at such a multiple.
pub fn declare_in_wgsl(types: &[Type]) -> String {
    let mut source = String::new();
    for declared in in_dependency_order(types) {
        match declared {
            Type::Enum { name, variants } => {
                for (number, variant) in variants.iter().enumerate() {
                    _ = writeln!(source, "const {name}_{variant} = {number}u;");
                }
            }
            Type::Struct { name, fields, .. } if types.contains(&declared) => {
                _ = writeln!(source, "struct {name} {{\n{}}}", wgsl_fields("", fields));
            }
            _ => {}
        }
    }
    source
}

fn wgsl_fields(prefix: &str, fields: &[(&str, Type)]) -> String {
    let declare = |&(name, of): &(&str, Type)| match of {
        Type::U32 | Type::Enum { .. } => format!("    {prefix}{name}: u32,\n"),
        Type::F32 => format!("    {prefix}{name}: f32,\n"),
        Type::Array(Type::U32, len) => format!("    {prefix}{name}: vec{len}u,\n"),
        Type::Struct { fields, .. } => wgsl_fields(&format!("{prefix}{name}_"), fields),
        Type::Array(..) | Type::Pointer { .. } => panic!("WGSL has no type for the field {prefix}{name}"),
    };
    fields.iter().map(declare).collect()
}

/// `types` and all the types that they hold, each once and after those that it holds.
fn in_dependency_order(types: &[Type]) -> Vec<Type> {
    fn visit(own: Type, order: &mut Vec<Type>) {
        match own {
            Type::Array(&element, _) => visit(element, order),
            Type::Struct { fields, .. } => fields.iter().for_each(|&(_, of)| visit(of, order)),
            _ => {}
        }
        if !order.contains(&own) {
            order.push(own);
        }
    }
    let mut order = Vec::new();
    types.iter().for_each(|&own| visit(own, &mut order));
    order
}
