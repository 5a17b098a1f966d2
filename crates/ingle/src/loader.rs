//! Opens a model's files as [`LoadOptions`] say. Text, speech and draft models, and those under measurement, start here.

use std::path::{Path, PathBuf};

use ingle_graph::Graph;
use ingle_models::{Adapter, Companions, Model, MtpHead, Projector, Source};
use ingle_workshop::Subject;

use crate::{Error, ErrorKind, LoadOptions, Tokenizer, identity::check_draft, locate::locate_text, overrides};

/// A model's files, open, with the overrides among its keys.
pub struct Loader<'a> {
    pub source: Source,
    /// The projector that the model's manifest lists.
    pub listed_projector: Option<PathBuf>,
    adapters: Vec<Adapter>,
    options: &'a LoadOptions,
}

impl<'a> Loader<'a> {
    pub fn open(path: &Path, options: &'a LoadOptions) -> Result<Self, Error> {
        let source = overrides::apply(Source::open(path).map_err(Error::new)?, options)?;
        let adapters = options.adapters.iter().map(|(path, scale)| open_adapter(path, *scale));
        Ok(Self { source, listed_projector: None, adapters: adapters.collect::<Result<_, _>>()?, options })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::of(&self.source)
    }

    /// The text model alone.
    pub fn text_model(&self) -> Result<Model, Error> {
        self.build(Companions::default()).map_err(Error::new)
    }

    fn build(&self, companions: Companions) -> Result<Model, ingle_models::Error> {
        Model::build_with_companions(&self.source, &self.adapters, self.options.context, companions)
    }

    /// The model with the MTP head that is `named`, or else with its own. Only one that is named must fit.
    pub fn with_mtp_head(
        &self,
        model: Model,
        projector: Option<&Projector>,
        named: Option<&MtpHead>,
    ) -> Result<Model, Error> {
        let build = |head: &MtpHead| self.build(Companions { projector, mtp_head: Some(head) });
        if let Some(head) = named {
            return build(head).map_err(Error::new);
        } else if self.options.skip_mtp_head || !model.generates {
            return Ok(model);
        }
        match self.own_mtp_head().and_then(|head| head.as_ref().map(build).transpose()) {
            Ok(with_head) => Ok(with_head.unwrap_or(model)),
            Err(error) => {
                tracing::warn!("The model will draft without its MTP head. {error}");
                Ok(model)
            }
        }
    }

    /// The MTP head within the model's file or folder, or else beside its file.
    fn own_mtp_head(&self) -> Result<Option<MtpHead>, ingle_models::Error> {
        if let Some(head) = MtpHead::within(&self.source)? {
            return Ok(Some(head));
        }
        let Some(path) = MtpHead::beside(&self.source.path) else { return Ok(None) };
        Ok(MtpHead::of(&Source::open(&path)?))
    }

    /// The text model, with the projector that the options name or that lies beside it. Only one that is named must fit.
    pub fn model_and_projector(&self) -> Result<(Model, Option<Projector>), Error> {
        let Self { source, options, .. } = self;
        let path = match &options.projector {
            _ if options.text_only => None,
            Some(named) => Some(named.clone()),
            None => self.listed_projector.clone().or_else(|| Projector::of(source)),
        };
        let Some(path) = path else { return Ok((self.text_model()?, None)) };
        let with_vision = Projector::open(&path).and_then(|mut projector| {
            if let Some(most) = options.image_max_tokens {
                projector.limit_tokens(most);
            }
            Ok((self.build(Companions::from(&projector))?, Some(projector)))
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

/// What [`LoadOptions::draft`] names.
pub enum Drafter {
    Model(Graph),
    MtpHead(MtpHead),
}

/// Opens `name` to draft for a model with this `tokenizer` and `context`.
pub fn open_drafter(name: &Path, tokenizer: &Tokenizer, context: usize) -> Result<Drafter, Error> {
    let options = LoadOptions { context: Some(context), ..LoadOptions::default() };
    let loader = Loader::open(&locate_text(name, &|_| {})?, &options)?;
    if let Some(head) = MtpHead::of(&loader.source) {
        return Ok(Drafter::MtpHead(head));
    }
    check_draft(name, &loader.tokenizer()?, tokenizer)?;
    let model = loader.text_model()?;
    model.check_generates(&loader.source).map_err(Error::new)?;
    Ok(Drafter::Model(model.graph))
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
