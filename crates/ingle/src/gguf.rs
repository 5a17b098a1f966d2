//! Reads GGUF files, whatever their architecture.
//!
//! ```
//! # let _files = ingle_testkit::example_files(&["chat.gguf"]);
//! use ingle::gguf::{Gguf, Value};
//!
//! let file = Gguf::open("chat.gguf")?;
//! assert_eq!(file.get("general.architecture"), Some(Value::Text("llama".into())));
//! assert_eq!(file.get("llama.block_count"), Some(Value::Integer(2)));
//! for tensor in file.tensors() {
//!     println!("{} {} {:?}", tensor.name(), tensor.format(), tensor.shape());
//! }
//! assert_eq!(file.tensor("output_norm.weight").unwrap().values().len(), 64);
//! # Ok::<(), ingle::Error>(())
//! ```

use std::{fmt, path::Path};

use ingle_gguf::{Array, Metadata, TensorInfo};

use crate::{Error, Format};

/// A file's metadata and tensors. The tensors are mapped, so if the file is changed in place while one lives, its
/// data is garbage, and a graph refuses it.
#[derive(Clone)]
pub struct Gguf {
    metadata: Metadata,
    tensors: Vec<Tensor>,
}

opaque_debug!(Gguf);

impl Gguf {
    /// Opens a file, or a whole set of shards given its first.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let file = ingle_gguf::Gguf::open(&path).map_err(|error| Error::new(error).opening(path.as_ref()))?;
        Ok(Self { metadata: file.metadata, tensors: file.tensors.into_iter().map(Tensor).collect() })
    }

    /// A copy of the value of `key`.
    pub fn get(&self, key: &str) -> Option<Value> {
        self.metadata.get(key).map(Value::of)
    }

    /// Each key with a copy of its value, in the file's order.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, Value)> {
        self.metadata.iter().map(|(key, value)| (key, Value::of(value)))
    }

    /// The tensor with this name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name() == name)
    }

    /// The tensors, in the file's order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }
}

/// A value of the metadata. Writers differ in the widths that they choose for a key, so numbers come in the widest.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An integer of any width, signed or not.
    Integer(i128),
    /// A float of 32 or 64 bits.
    Float(f64),
    /// True or false.
    Bool(bool),
    /// A string.
    Text(String),
    /// An array of values of one type.
    Array(Vec<Value>),
}

/// Pairs each of GGUF's types, alone or in an array, with the variant that holds it.
macro_rules! widen {
    ($($variant:ident: $($stored:ident)*;)*) => {
        impl Value {
            pub(crate) fn of(value: &ingle_gguf::Value) -> Self {
                match value {
                    $($(ingle_gguf::Value::$stored(one) => Self::$variant(one.to_owned().into()),)*)*
                    ingle_gguf::Value::Array(array) => Self::of_array(array),
                }
            }

            fn of_array(array: &Array) -> Self {
                Self::Array(match array {
                    $($(Array::$stored(all) => all.iter().map(|one| Self::$variant(one.to_owned().into())).collect(),)*)*
                    Array::Array(arrays) => arrays.iter().map(Self::of_array).collect(),
                })
            }
        }
    };
}

widen! {
    Integer: U8 I8 U16 I16 U32 I32 U64 I64;
    Float: F32 F64;
    Bool: Bool;
    Text: String;
}

/// A tensor in some [`Format`], from a file or from memory. Clones share its data. A [graph](crate::graph) takes its
/// weights as tensors.
#[derive(Clone)]
pub struct Tensor(pub(crate) ingle_gguf::Tensor);

impl Tensor {
    /// Stores `values`, which are row after row of `columns` finite elements, in `format`. The tensor's name is empty.
    ///
    /// ```
    /// use ingle::{Format, gguf::Tensor};
    ///
    /// let tensor = Tensor::matrix(&[127.0; 96], 32, Format::Q8_0)?;
    /// assert_eq!((tensor.shape(), tensor.bytes().len()), (&[32, 3][..], 3 * 34));
    /// assert_eq!(tensor.values(), [127.0; 96]);
    /// # Ok::<(), ingle::Error>(())
    /// ```
    pub fn matrix(values: &[f32], columns: usize, format: Format) -> Result<Self, Error> {
        let count = values.len();
        let block = format.block_len();
        let Format(format) = format;
        ensure!(count > 0 && count.is_multiple_of(columns), "{count} elements do not make rows of {columns}.");
        ensure!(columns.is_multiple_of(block), "Rows of {columns} do not divide into {format}'s blocks of {block}.");
        ensure!(values.iter().all(|value| value.is_finite()), "A matrix cannot hold NaN or infinite numbers.");
        let mut bytes = vec![0; format.row_bytes(count)];
        format.encode(values, None, &mut bytes);
        let info = TensorInfo { name: String::new(), format, shape: vec![columns, count / columns] };
        Ok(Self(ingle_gguf::Tensor { info, data: bytes.into() }))
    }

    /// The tensor's name, such as `blk.0.attn_q.weight`.
    pub fn name(&self) -> &str {
        &self.0.info.name
    }

    /// How the tensor's elements are stored.
    pub fn format(&self) -> Format {
        Format(self.0.info.format)
    }

    /// The tensor's shape, with the innermost dimension first, as in ggml, so a matrix is `[columns, rows]`.
    pub fn shape(&self) -> &[usize] {
        &self.0.info.shape
    }

    /// The tensor's data as stored.
    pub fn bytes(&self) -> &[u8] {
        &self.0.data
    }

    /// The tensor's elements, dequantized, row after row.
    pub fn values(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape().iter().product()];
        self.0.info.format.decode(self.bytes(), &mut values);
        values
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Tensor({:?}, {}, {:?})", self.name(), self.format(), self.shape())
    }
}
