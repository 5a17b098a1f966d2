//! Fetches a repo from the Hugging Face hub, with its projector and its MTP head, and converts it if need be.

use std::path::{Path, PathBuf};

use ingle_hub::{Fetched, Hub, Name};
use ingle_models::Projector;
use ingle_workshop::quantize::{Mix, Options, Plan};

use super::downloading;
use crate::{Error, ErrorKind, LoadOptions, Progress, loader::Loader, progress::report};

/// The type that safetensors are converted to, where a name has none.
pub fn default_type(folder: &Path) -> Result<&'static str, Error> {
    // Encoders are small, and eight bits move the vectors of short texts.
    Ok(if ingle_models::is_encoder(folder).map_err(Error::new)? { "F16" } else { "Q8_0" })
}

/// A repo's GGUF file, or its safetensors folder, unconverted.
pub fn original(name: &Name, progress: &dyn Fn(Progress)) -> Result<PathBuf, Error> {
    let hub = Hub::from_env().map_err(Error::new)?;
    let (Fetched::Gguf(path) | Fetched::Folder(path)) = download(&hub, name, false, progress, || Ok(()))?;
    Ok(path)
}

/// The repo's GGUF or its folder. What could not be converted, or what `check` refuses to convert, is refused before
/// its weights are downloaded.
fn download(
    hub: &Hub,
    name: &Name,
    refresh: bool,
    progress: &dyn Fn(Progress),
    check: impl FnOnce() -> Result<(), ingle_workshop::Error>,
) -> Result<Fetched, Error> {
    if let Some(folder) = hub.fetch_config(name, refresh, &downloading(progress)).map_err(Error::new)? {
        ingle_models::check_config(&folder).map_err(Error::new)?;
        check().map_err(|error| {
            Error::new(format!("{} has no GGUF files, so it must be converted. {error}", name.repo()))
        })?;
    }
    hub.fetch(name, refresh, &downloading(progress)).map_err(Error::new)
}

fn wants_projector(options: &LoadOptions) -> bool {
    !options.text_only && options.projector.is_none()
}

/// The GGUF file that `name` means. With `refresh`, it is that of the hub's newest revision.
pub fn fetch(
    hub: &Hub,
    name: &Name,
    refresh: bool,
    options: &LoadOptions,
    progress: &dyn Fn(Progress),
) -> Result<PathBuf, Error> {
    let check = || name.quant().map_or(Ok(()), |quant| quant.parse::<Mix>()?.check_without_importance());
    let fetched = download(hub, name, refresh, progress, check)?;
    if let Fetched::Gguf(path) = &fetched
        && !options.skip_mtp_head
        && options.draft.is_none()
    {
        let head = hub.fetch_mtp_head(name, path, &downloading(progress));
        head.map_err(Error::new).or_else(|error| without("draft without its MTP head, as that", error))?;
    }
    match fetched {
        Fetched::Gguf(path) if !wants_projector(options) => Ok(path),
        Fetched::Gguf(path) => {
            let check =
                |projector: &Path| check_projector(&path, options, projector).map_err(|error| error.to_string());
            let projector = hub.fetch_projector(name, &path, &check, &downloading(progress));
            projector.map_err(Error::new).or_else(without_projector).map(|()| path)
        }
        Fetched::Folder(folder) => converted(hub, name, &folder, options, progress),
    }
}

/// The GGUF file that `name` means, made from the repo's cached `folder` unless that has been done. It needs no network.
pub fn converted(
    hub: &Hub,
    name: &Name,
    folder: &Path,
    options: &LoadOptions,
    progress: &dyn Fn(Progress),
) -> Result<PathBuf, Error> {
    let mix: Mix = name.quant().map_or_else(|| default_type(folder), Ok)?.parse().map_err(Error::new)?;
    let convert = |label: &str, task: &str, options: Options| {
        let write = |destination: &Path| {
            let options = Options { name: Some(name.repo().into()), ..options };
            let progress = |done, total| report(progress, task, done, total);
            let plan = Plan::new(folder, &options);
            let written = plan.and_then(|plan| plan.write(destination, ingle_cpu::usable_cores(), &progress));
            written.map_err(|error| ConversionError(Error::new(error)))
        };
        hub.converted(name, folder, label, write).map_err(|ConversionError(error)| error)
    };
    let model =
        convert(mix.name, &format!("Converting to {}", mix.name), Options { mix: Some(mix), ..Options::default() })?;
    if wants_projector(options) && Projector::beside(folder).is_some() {
        // A projector is bound by arithmetic, so fewer than eight bits would cost quality and gain no speed.
        let mix = if mix.format.is_float() { mix } else { "Q8_0".parse().map_err(Error::new)? };
        let options = Options { mix: Some(mix), projector: true, ..Options::default() };
        let projector = convert(&format!("mmproj-{}", mix.name), "Converting the image encoder", options);
        projector.map(drop).or_else(without_projector)?;
    }
    Ok(model)
}

/// Why a conversion into the hub's cache failed. [`Error`] itself has no `From`, which would make the hub's type public.
struct ConversionError(Error);

impl From<ingle_hub::Error> for ConversionError {
    fn from(error: ingle_hub::Error) -> Self {
        Self(Error::new(error))
    }
}

/// Fails as loading `model` with `projector` would. Only their headers matter.
fn check_projector(model: &Path, options: &LoadOptions, projector: &Path) -> Result<(), Error> {
    let options = LoadOptions { projector: Some(projector.into()), adapters: Vec::new(), ..options.clone() };
    Loader::open(model, &options)?.model_and_projector().map(drop)
}

/// Turns a projector's error into a warning.
fn without_projector(error: Error) -> Result<(), Error> {
    without("take no images, as its image encoder", error)
}

/// Warns of what the model will do for lack of a file. It is still of use, unless the caller has cancelled.
fn without(consequence: &str, error: Error) -> Result<(), Error> {
    if error.kind() == ErrorKind::Cancelled {
        return Err(error);
    }
    tracing::warn!("The model will {consequence} could not be had. {error}");
    Ok(())
}
