//! The thirteen types of metadata value, with their ids in a file.

use crate::Error;
use crate::wire::{Reader, Wire};

macro_rules! value_types {
    ($($id:literal $variant:ident($type:ty) $name:literal,)*) => {
        /// One metadata value.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $(#[doc = concat!("One ", $name, ".")] $variant($type),)*
        }

        /// A list of values of one type.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $(#[doc = concat!("Elements of type ", $name, ".")] $variant(Vec<$type>),)*
        }

        $(
            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$type>> for Array {
                fn from(values: Vec<$type>) -> Self {
                    Self::$variant(values)
                }
            }

            impl From<Vec<$type>> for Value {
                fn from(values: Vec<$type>) -> Self {
                    Self::Array(values.into())
                }
            }
        )*

        impl Value {
            /// The value's type, and the value itself if it is short, for error messages.
            pub(crate) fn describe(&self) -> String {
                match self {
                    Self::String(_) => "a string".to_owned(),
                    $(Self::Array(Array::$variant(_)) => format!("an array of {}", $name),)*
                    scalar => format!("{scalar:?}"),
                }
            }
        }

        impl Wire for Value {
            const MIN_BYTES: usize = 5;

            fn read(reader: &mut Reader) -> Result<Self, Error> {
                match reader.read::<u32>()? {
                    $($id => reader.read().map(Self::$variant),)*
                    id => Err(Error::UnknownValueType(id)),
                }
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(value) => {
                        u32::write(&$id, out);
                        value.write(out);
                    })*
                }
            }
        }

        impl Wire for Array {
            const MIN_BYTES: usize = 12;

            fn read(reader: &mut Reader) -> Result<Self, Error> {
                reader.nested(|reader| match reader.read::<u32>()? {
                    $($id => reader.read().map(Self::$variant),)*
                    id => Err(Error::UnknownValueType(id)),
                })
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(values) => {
                        u32::write(&$id, out);
                        values.write(out);
                    })*
                }
            }
        }
    };
}

value_types! {
    0 U8(u8) "u8",
    1 I8(i8) "i8",
    2 U16(u16) "u16",
    3 I16(i16) "i16",
    4 U32(u32) "u32",
    5 I32(i32) "i32",
    6 F32(f32) "f32",
    7 Bool(bool) "bool",
    8 String(String) "string",
    9 Array(Array) "array",
    10 U64(u64) "u64",
    11 I64(i64) "i64",
    12 F64(f64) "f64",
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<Vec<&str>> for Value {
    fn from(texts: Vec<&str>) -> Self {
        texts.into_iter().map(str::to_owned).collect::<Vec<_>>().into()
    }
}

impl Value {
    /// The value of an integer of any width.
    pub(crate) fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(n) => n.into(),
            Self::I8(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U64(n) => n.into(),
            Self::I64(n) => n.into(),
            _ => return None,
        })
    }

    /// Whether arrays lie more than `levels` deep here.
    pub(crate) fn nests_beyond(&self, levels: usize) -> bool {
        fn beyond(array: &Array, levels: usize) -> bool {
            levels == 0 || matches!(array, Array::Array(inner) if inner.iter().any(|array| beyond(array, levels - 1)))
        }
        matches!(self, Self::Array(array) if beyond(array, levels))
    }
}
