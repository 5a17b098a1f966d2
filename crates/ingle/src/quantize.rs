//! Converts and quantizes model files.

use std::path::{Path, PathBuf};

use ingle_workshop::quantize::{Options, Plan};

use crate::{
    Error, Format, Progress,
    locate::{Target, repo::original, weights_of},
    model::within,
    progress::report,
};

/// The most threads that may be asked for.
const MAX_THREADS: usize = 1024;

/// How [`quantize`] departs from a type's usual recipe.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// An importance matrix, from `ingle imatrix` or llama.cpp. The smallest types need one.
    pub imatrix: Option<PathBuf>,
    /// Formats for the tensors whose names match a regular expression. The first match counts.
    pub tensor_formats: Vec<(String, Format)>,
    /// The format of the output layer, or of embeddings that double as it.
    pub output_format: Option<Format>,
    /// The format of the token embeddings.
    pub embedding_format: Option<Format>,
    /// Copies `output.weight` as it is.
    pub leave_output: bool,
    /// Gives every matrix the type's main format.
    pub pure: bool,
    /// Takes tensors that are already quantized, at a cost in quality.
    pub allow_requantize: bool,
    /// The model's name in the new file. By default, that in the old file, or the name of the folder or repo.
    pub name: Option<String>,
    /// Writes the model's image projector (its `mmproj` file), in place of its text model.
    pub projector: bool,
    /// Leaves out the MTP head of a folder or a repo.
    pub skip_mtp_head: bool,
    /// The threads. By default, one for each physical core that the process may use. They do not change the file.
    pub threads: Option<usize>,
}

/// Writes a model as a GGUF file whose type is `file_type`, such as `Q4_K_M` or `F16`.
///
/// `input` is anything that [`locate`](crate::locate) takes, so this also converts safetensors, in one pass. `output`
/// appears whole or not at all.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["folder"]);
/// use ingle::{Format, QuantizeOptions, gguf::Gguf};
///
/// let mut options = QuantizeOptions::default();
/// options.tensor_formats.push(("attn_v".into(), Format::Q8_0));
/// ingle::quantize("folder", "small.gguf", "Q4_0", &options, &|progress| eprintln!("{} bytes", progress.done))?;
///
/// let file = Gguf::open("small.gguf")?;
/// assert_eq!(file.tensor("blk.0.attn_q.weight").unwrap().format(), "Q4_0".parse()?);
/// assert_eq!(file.tensor("blk.0.attn_v.weight").unwrap().format(), Format::Q8_0);
/// # Ok::<(), ingle::Error>(())
/// ```
pub fn quantize(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    file_type: &str,
    options: &QuantizeOptions,
    progress: &dyn Fn(Progress),
) -> Result<(), Error> {
    let threads = options.threads.map(|threads| within("number of threads", threads, MAX_THREADS)).transpose()?;
    let overrides = options.tensor_formats.iter().map(|(pattern, format)| pattern.parse().map(|it| (it, format.0)));
    let options = Options {
        mix: Some(file_type.parse().map_err(Error::new)?),
        imatrix: options.imatrix.clone(),
        overrides: overrides.collect::<Result<_, _>>().map_err(Error::new)?,
        output_format: options.output_format.map(|format| format.0),
        embedding_format: options.embedding_format.map(|format| format.0),
        leave_output: options.leave_output,
        pure: options.pure,
        allow_requantize: options.allow_requantize,
        name: options.name.clone(),
        projector: options.projector,
        skip_mtp_head: options.skip_mtp_head,
    };
    let plan = plan_quantizing(input.as_ref(), options, true, progress)?;
    let threads = threads.unwrap_or_else(ingle_cpu::usable_cores);
    let task = format!("Writing {}", plan.mix.name);
    plan.write(output.as_ref(), threads, &|done, total| report(progress, &task, done, total)).map_err(Error::new)
}

/// What [`quantize`] would write. If it `will_write`, a download that could only end in a refusal is not started.
#[doc(hidden)]
pub fn plan_quantizing(
    input: &Path,
    mut options: Options,
    will_write: bool,
    progress: &dyn Fn(Progress),
) -> Result<Plan, Error> {
    let name = match Target::of(input)? {
        Target::Local(path) => return Plan::new(&weights_of(path)?, &options).map_err(Error::new),
        Target::Repo(name) => name,
    };
    if will_write
        && options.imatrix.is_none()
        && let Some(mix) = options.mix
    {
        mix.check_without_importance().map_err(Error::new)?;
    }
    let path = original(&name, progress)?;
    if options.name.is_none() && path.is_dir() {
        options.name = Some(name.repo().into());
    }
    Plan::new(&path, &options).map_err(Error::new)
}
