//! The buffers and parameters that a kernel takes, as Rust types that describe themselves.
//!
//! Their CUDA and WGSL declarations are generated from that description, so the host and a kernel cannot disagree.
//! Parameters are words with no padding between them, so the order of the fields gives their layout.

use bytemuck::{NoUninit, Pod};

use crate::view::View;

/// The most words of parameters that a kernel takes: what Vulkan promises for push constants.
pub const MAX_PARAM_WORDS: usize = 32;

/// A type that a kernel's parameters or buffers may hold. Structs and enums get it from
/// [`kernel_types!`](crate::kernel_types).
pub trait Param: NoUninit {
    /// How the type is declared to a kernel.
    const TYPE: Type;
}

/// A description of a [`Param`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// A byte, which only CUDA's buffers hold.
    U8,
    /// An unsigned word, which also holds counts and flags.
    U32,
    /// A float.
    F32,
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
        /// The struct's fields.
        fields: Fields,
    },
}

/// Each field's name and type. To a kernel, the fields of a struct that is named `base` are its holder's own.
pub type Fields = &'static [(&'static str, Type)];

impl Param for u8 {
    const TYPE: Type = Type::U8;
}

impl Param for u32 {
    const TYPE: Type = Type::U32;
}

impl Param for f32 {
    const TYPE: Type = Type::F32;
}

impl<T: Param + Pod, const N: usize> Param for [T; N]
where
    Self: NoUninit,
{
    const TYPE: Type = Type::Array(&T::TYPE, N);
}

/// All that one launch is given. Structs get it from [`kernel_args!`](crate::kernel_args).
pub trait Args {
    /// How the arguments are declared to a kernel.
    const SIGNATURE: Signature;

    /// The buffers, in the order of the signature.
    fn buffers(&self) -> impl Iterator<Item = View>;

    /// Writes the parameters to the start of `out`.
    fn write_params(&self, out: &mut [u8]);
}

/// A description of an [`Args`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signature {
    /// The struct's name.
    pub name: &'static str,
    /// The buffers that are read, then those that are written.
    pub buffers: &'static [BufferArg],
    /// The parameters.
    pub params: Fields,
    /// The size of the parameters.
    pub param_bytes: usize,
}

/// A description of one of a kernel's buffers, or of an array of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BufferArg {
    /// The buffer's name.
    pub name: &'static str,
    /// What the buffer holds.
    pub element: Type,
    /// How many buffers it is. More than one are an array.
    pub count: usize,
    /// Whether the kernel may write to the buffer.
    pub is_written: bool,
}

/// Defines structs and enums that kernels' parameters hold, each of which is a [`Param`].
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

/// Defines structs that are [`Args`]. A buffer is given with the type of its elements, and is a [`View`] in Rust;
/// `name[4]` is an array of four.
#[macro_export]
macro_rules! kernel_args {
    (@views) => { $crate::View };
    (@views $count:expr) => { [$crate::View; $count] };
    (@buffer $name:ident $([$count:expr])?, $element:ty, $is_written:literal) => {
        $crate::BufferArg {
            name: stringify!($name),
            element: <$element as $crate::Param>::TYPE,
            count: size_of::<$crate::kernel_args!(@views $($count)?)>() / size_of::<$crate::View>(),
            is_written: $is_written,
        }
    };
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident {
            reads { $($(#[$read_attribute:meta])* $read:ident $([$reads:expr])?: $read_element:ty),* $(,)? }
            writes { $($(#[$write_attribute:meta])* $write:ident $([$writes:expr])?: $write_element:ty),* $(,)? }
            params { $($(#[$param_attribute:meta])* $param:ident: $type:ty),* $(,)? }
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq)]
        #[allow(missing_docs, reason = "the kernel's source says what it does with each")]
        pub struct $name {
            $($(#[$read_attribute])* pub $read: $crate::kernel_args!(@views $($reads)?),)*
            $($(#[$write_attribute])* pub $write: $crate::kernel_args!(@views $($writes)?),)*
            $($(#[$param_attribute])* pub $param: $type,)*
        }

        impl $crate::Args for $name {
            const SIGNATURE: $crate::Signature = $crate::Signature {
                name: stringify!($name),
                buffers: &[
                    $($crate::kernel_args!(@buffer $read $([$reads])?, $read_element, false),)*
                    $($crate::kernel_args!(@buffer $write $([$writes])?, $write_element, true),)*
                ],
                params: &[$((stringify!($param), <$type as $crate::Param>::TYPE)),*],
                param_bytes: 0 $(+ size_of::<$type>())*,
            };

            fn buffers(&self) -> impl Iterator<Item = $crate::View> {
                [$(self.$read.as_ref(),)* $(self.$write.as_ref(),)*].into_iter().flatten().copied()
            }

            fn write_params(&self, out: &mut [u8]) {
                const { assert!(Self::SIGNATURE.param_bytes <= 4 * $crate::MAX_PARAM_WORDS) };
                let params: &[&[u8]] = &[$(bytemuck::bytes_of(&self.$param)),*];
                let mut start = 0;
                for bytes in params {
                    out[start..][..bytes.len()].copy_from_slice(bytes);
                    start += bytes.len();
                }
            }
        }
    )*};
}
