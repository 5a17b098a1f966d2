//! How a folder's tensor is arranged in GGUF.

use ingle_graph::Weight;

use crate::{
    ModelError, Stored,
    adapter::LoraPair,
    net::Net,
    rearrange::{self, Runs},
};

/// Selects runs out of a count of rows or columns, by the model's settings.
pub type Selector = fn(&Net, usize) -> Result<Runs, ModelError>;

/// How a folder's tensor is arranged to become GGUF's. The first six variants need no copy of a matrix.
#[derive(Clone, Copy)]
pub enum View {
    Whole,
    /// Part of the output head, which need not be there if the config does without one or ties it to the embeddings.
    Head,
    /// Within each attention head's rows, the two halves are interleaved, for RoPE on adjacent elements.
    Interleaved,
    /// The first or second half of each matrix's rows.
    Half(usize),
    /// One matrix of a stack. The name's last number is its place.
    Expert,
    /// Something that is computed or unused, and that some folders store all the same.
    Ignored,
    /// Each matrix is stored with a column for each output. A bias is as it is.
    Transposed,
    /// A convolution's taps, without the axis for their one input.
    Squeezed,
    /// Some rows of each matrix, or those elements of a bias or another vector.
    Rows(Selector),
    /// Some columns of each matrix.
    Columns(Selector),
    /// A function of each element, such as one more than it.
    Mapped(fn(f32) -> f32),
    /// Several views, one after another.
    Chain(&'static [View]),
    /// Any other arrangement. An adapter cannot change such a tensor.
    Other(fn(&Net, Stored) -> Result<Stored, ModelError>),
}

impl View {
    /// The view of a zero-centred norm weight, which a folder stores as `weight − 1`.
    pub const PLUS_ONE: Self = Self::Mapped(|gain| gain + 1.0);
    /// The view of a recurrent layer's `A_log` as its rates of decay.
    pub const DECAY_RATES: Self = Self::Mapped(|log| -libm::expf(log));

    /// Applies the view to `tensor`, which has its GGUF name already.
    pub fn of(self, net: &Net, mut tensor: Stored) -> Result<Stored, ModelError> {
        let Stored { shape, weight } = &tensor;
        if !matches!(self, Self::Expert) && (shape.is_empty() || shape.contains(&0)) {
            // No architecture takes it, and building says so.
            return Ok(tensor);
        }
        // A vector's elements stand for rows.
        let is_vector = shape.len() == 1 || weight.name.ends_with(".bias");
        let outputs = if is_vector { weight.columns } else { weight.rows };
        let slice = |runs: Runs, in_rows: bool| {
            let length = if in_rows { weight.rows } else { weight.columns };
            if runs.iter().any(|run| run.end > length) || !in_rows && !weight.format.is_float() {
                return Err(ModelError::bad_value(
                    format!("the length of {}", weight.name),
                    length,
                    "what the settings give",
                ));
            }
            Ok(if in_rows { rearrange::rows(weight, &runs) } else { rearrange::columns(weight, &runs) })
        };
        let divisible = |by: usize| match outputs.is_multiple_of(by) {
            true => Ok(by),
            false => Err(ModelError::bad_value(
                format!("the length of {}", weight.name),
                outputs,
                format!("a multiple of {by}"),
            )),
        };
        let weight = match self {
            Self::Interleaved => {
                let head = divisible(crate::blocks::head_size(net)?)?;
                let stored = |row: usize| row / head * head + row % 2 * (head / 2) + row % head / 2;
                match is_vector {
                    true => slice((0..outputs).map(stored).map(|row| row..row + 1).collect(), false)?,
                    false => Weight { deinterleaved: Some(head), ..weight.clone() },
                }
            }
            Self::Half(half) => {
                slice(rearrange::split_runs([outputs / divisible(2)?; 2], 1)[half].clone(), !is_vector)?
            }
            Self::Rows(selector) => slice(selector(net, outputs)?, !is_vector)?,
            Self::Columns(selector) if !is_vector => slice(selector(net, weight.columns)?, false)?,
            Self::Transposed if !is_vector => rearrange::transposed(weight),
            Self::Mapped(change) => rearrange::mapped(weight, change),
            Self::Squeezed if matches!(shape[..], [_, 1, _]) => {
                let bytes = weight.matrices.iter().map(|taps| &taps[..]).collect::<Vec<_>>().concat();
                let weight = Weight::new(&weight.name, weight.format, [1, shape[2], shape[0]], &bytes.into());
                return Ok(Stored { shape: vec![weight.columns, weight.rows], weight });
            }
            Self::Expert => {
                tensor.shape.push(1);
                return Ok(tensor);
            }
            Self::Chain(views) => return views.iter().try_fold(tensor, |tensor, view| view.of(net, tensor)),
            Self::Other(arrange) => return arrange(net, tensor),
            _ => return Ok(tensor),
        };
        tensor.shape.iter_mut().zip([weight.columns, weight.rows]).for_each(|(axis, length)| *axis = length);
        Ok(Stored { weight, ..tensor })
    }

    /// Applies the view to a LoRA update `B·A`, as a view of each matrix. Returns `None` if it cannot be put so.
    pub fn of_update(
        self,
        net: &Net,
        LoraPair { lora_a, lora_b }: LoraPair<Weight>,
    ) -> Result<Option<LoraPair<Weight>>, ModelError> {
        let view = |weight: Weight| Ok::<_, ModelError>(self.of(net, weight.into())?.weight);
        Ok(match self {
            // PEFT's matrices have a row for each output, however their module stores its own.
            Self::Whole | Self::Head | Self::Expert | Self::Transposed => Some(LoraPair { lora_a, lora_b }),
            Self::Interleaved | Self::Half(_) | Self::Rows(_) => Some(LoraPair { lora_a, lora_b: view(lora_b)? }),
            Self::Columns(_) => Some(LoraPair { lora_a: view(lora_a)?, lora_b }),
            Self::Ignored | Self::Squeezed | Self::Mapped(_) | Self::Chain(_) | Self::Other(_) => None,
        })
    }
}
