//! Opens a model's files as [`LoadOptions`] say. Text, speech and draft models, and those under measurement, start here.

use std::path::{Path, PathBuf};

use ingle_graph::Graph;
use ingle_models::{Adapter, Model, Projector, Source};
use ingle_workshop::Subject;

use crate::{Error, ErrorKind, LoadOptions, Tokenizer, identity::check_draft, locate::locate_text, overrides};

/// A model's files, open, with the overrides among its keys.
pub struct Loader<'a> {
    pub source: Source,
    adapters: Vec<Adapter>,
    options: &'a LoadOptions,
}

impl<'a> Loader<'a> {
    pub fn open(path: &Path, options: &'a LoadOptions) -> Result<Self, Error> {
        let source = overrides::apply(Source::open(path).map_err(Error::new)?, options)?;
        let adapters = options.adapters.iter().map(|(path, scale)| open_adapter(path, *scale));
        Ok(Self { source, adapters: adapters.collect::<Result<_, _>>()?, options })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::of(&self.source)
    }

    /// The text model alone.
    pub fn text_model(&self) -> Result<Model, Error> {
        Model::build_with(&self.source, &self.adapters, self.options.context).map_err(Error::new)
    }

    /// The text model, with the projector that the options name or that lies beside it. Only one that is named must fit.
    pub fn model_and_projector(&self) -> Result<(Model, Option<Projector>), Error> {
        let Self { source, adapters, options } = self;
        let path = match &options.projector {
            _ if options.text_only => None,
            Some(named) => Some(named.clone()),
            None => Projector::beside(&source.path),
        };
        let Some(path) = path else { return Ok((self.text_model()?, None)) };
        let with_vision = Projector::open(&path).and_then(|mut projector| {
            if let Some(most) = options.image_max_tokens {
                projector.limit_tokens(most);
            }
            Ok((Model::build_with_projector(source, adapters, options.context, Some(&projector))?, Some(projector)))
        });
        match with_vision {
            Err(error) if options.projector.is_none() => {
                let model = self.text_model()?;
                tracing::warn!("The model will take no images. {error}");
                Ok((model, None))
            }
            with_vision => with_vision.map_err(|error| Error::new(error).opening(&path)),
        }
    }
}

fn open_adapter(path: &Path, scale: f32) -> Result<Adapter, Error> {
    let kind = if scale.is_finite() { ErrorKind::Other } else { ErrorKind::Setting };
    Adapter::open(path, scale).map_err(|error| Error::of_kind(kind, error).opening(path))
}

/// The graph of the draft model `name`, for a model with this `tokenizer` and `context`.
pub fn draft_graph(name: &Path, tokenizer: &Tokenizer, context: usize) -> Result<Graph, Error> {
    let options = LoadOptions { context: Some(context), ..LoadOptions::default() };
    let loader = Loader::open(&locate_text(name, &|_| {})?, &options)?;
    check_draft(name, &loader.tokenizer()?, tokenizer)?;
    let model = loader.text_model()?;
    model.check_generates(&loader.source).map_err(Error::new)?;
    Ok(model.graph)
}

/// The model at `path` for a measurement, with the overrides of `options`, `adapters`, and chunks of `context` tokens.
pub fn open_subject(
    path: &Path,
    options: &LoadOptions,
    adapters: &[PathBuf],
    context: Option<usize>,
) -> Result<Subject, Error> {
    let adapters = adapters.iter().map(|path| (path.clone(), 1.0)).collect();
    let options = LoadOptions { adapters, context, ..options.clone() };
    let loader = Loader::open(path, &options)?;
    let Tokenizer(tokenizer) = loader.tokenizer()?;
    let model = loader.text_model()?;
    Ok(Subject::new(loader.source, model, tokenizer))
}
