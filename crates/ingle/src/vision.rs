//! What a model that sees does with a conversation's images, before its engine gets them.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use ingle_engine::{ImageKey, Run, row_ids};
use ingle_media::{ImageError, RgbImage};
use ingle_models::{Adapter, ImageEncoder, ImagePart, ImageRun, Model, Prepared, Projector, Source};
use ingle_text::{ChatTemplate, Conversation, Image, ImagePiece, Prompt, Shown};
use ring::digest::{Context, SHA256};

use crate::{Error, ErrorKind, LoadOptions, Tokenizer, devices::Devices, lock};

/// In one conversation.
const MAX_IMAGES: usize = 1024;
/// The latest images stay resized, so that a follow-up decodes none again.
const KEPT: usize = 16;
const BLIND: &str =
    "This model reads only text, and takes no images. Use a model that sees, with its projector (mmproj).";

/// The text model, with the projector that `options` name or that lies beside it. Only one that is named must fit.
pub fn build(
    source: &Source,
    adapters: &[Adapter],
    options: &LoadOptions,
) -> Result<(Model, Option<Projector>), Error> {
    let build = |projector: Option<&Projector>| Model::build_seeing(source, adapters, options.context, projector);
    let path = options.projector.clone().or_else(|| (!options.text_only).then(|| Projector::beside(&source.path))?);
    let Some(path) = path.filter(|_| !options.text_only) else { return Ok((build(None).map_err(Error::new)?, None)) };
    let seeing = Projector::open(&path).and_then(|mut projector| {
        options.image_max_tokens.into_iter().for_each(|most| projector.limit_rows(most));
        Ok((build(Some(&projector))?, Some(projector)))
    });
    match seeing {
        Err(error) if options.projector.is_none() => {
            let model = build(None).map_err(Error::new)?;
            tracing::warn!("The model will take no images. {error}");
            Ok((model, None))
        }
        seeing => seeing.map_err(|error| Error::new(error).opening(&path)),
    }
}

/// The most rows that must go into one step together.
pub fn bidirectional_rows(projector: &Projector) -> usize {
    runs(&projector.layout(1, 1)).filter(|run| run.open).map(|run| run.count).max().unwrap_or(0)
}

fn runs(layout: &[ImagePart]) -> impl Iterator<Item = &ImageRun> {
    layout.iter().filter_map(|part| if let ImagePart::Rows(run) = part { Some(run) } else { None })
}

pub struct Vision {
    projector: Projector,
    most_rows: Option<usize>,
    /// The weights go onto the devices with the first image.
    encoder: Arc<Mutex<(Devices, Option<ImageEncoder>)>>,
    /// Oldest first.
    prepared: Mutex<VecDeque<(ImageKey, Arc<Prepared>)>>,
}

/// An image of which only the header has been read.
#[derive(Clone)]
pub struct Measured {
    image: Image,
    /// Its message's index, and its own in that.
    place: [usize; 2],
    key: ImageKey,
    layout: Vec<ImagePart>,
}

/// A conversation's prompt, and the images in it.
pub fn prompt(
    vision: Option<&Vision>,
    template: &ChatTemplate,
    Tokenizer(tokenizer): &Tokenizer,
    conversation: &Conversation,
) -> Result<(Prompt, Vec<Measured>), Error> {
    let images = Vec::from_iter(conversation.messages.iter().enumerate().flat_map(|(turn, message)| {
        message.images.iter().enumerate().map(move |(index, (_, image))| ([turn, index], image))
    }));
    let measured = match vision {
        _ if images.is_empty() => Vec::new(),
        None => return Err(Error::of_kind(ErrorKind::Input, BLIND)),
        Some(_) if images.len() > MAX_IMAGES => {
            let message = format!("There are {} images, which is over the limit of {MAX_IMAGES}.", images.len());
            return Err(Error::of_kind(ErrorKind::Input, message));
        }
        Some(vision) => {
            images.into_iter().map(|(place, image)| vision.measure(place, image)).collect::<Result<_, _>>()?
        }
    };
    let pieces = Vec::from_iter(measured.iter().map(Measured::pieces));
    let shown = vision.map(|vision| Shown { placeholder: vision.projector.placeholder(), images: &pieces });
    let prompt = template.prompt_showing(tokenizer, conversation, shown);
    Ok((prompt.map_err(|error| Error::of_kind(ErrorKind::Input, error))?, measured))
}

fn unreadable([turn, index]: [usize; 2], error: ImageError) -> Error {
    let (field, problem) = (format!("messages[{turn}].images[{index}]"), format!("cannot be read: {error}"));
    Error::new(ingle_text::Error::Conversation { field, problem })
}

impl Measured {
    fn pieces(&self) -> Vec<ImagePiece> {
        let piece = |part: &ImagePart| match part {
            ImagePart::Text(text) => ImagePiece::Text(text.clone()),
            ImagePart::Rows(run) => ImagePiece::Tokens(row_ids(&self.key, run.count).collect()),
        };
        self.layout.iter().map(piece).collect()
    }

    /// How many of the prompt's tokens are its rows.
    pub fn rows(&self) -> usize {
        runs(&self.layout).map(|run| run.count).sum()
    }
}

impl Vision {
    pub fn new(projector: Projector, devices: Devices, options: &LoadOptions) -> Self {
        let encoder = Arc::new(Mutex::new((devices, None)));
        Self { projector, most_rows: options.image_max_tokens, encoder, prepared: Mutex::default() }
    }

    fn measure(&self, place: [usize; 2], image: &Image) -> Result<Measured, Error> {
        let [width, height] = RgbImage::size(image.bytes()).map_err(|error| unreadable(place, error))?;
        let (layout, mut hash) = (self.projector.layout(width, height), Context::new(&SHA256));
        hash.update(format!("{:?} {layout:?}\n", self.most_rows).as_bytes());
        hash.update(image.bytes());
        let key = hash.finish().as_ref().try_into().expect("SHA-256 has 32 bytes");
        Ok(Measured { image: image.clone(), place, key, layout })
    }

    /// Decodes and resizes an image, unless that was done lately. The engine encodes it if it needs its rows.
    pub fn prepare(&self, measured: &Measured) -> Result<Arc<ingle_engine::Image>, Error> {
        let (picture, projector, shared) = (self.resized(measured)?, self.projector.clone(), self.encoder.clone());
        let encode = move |from_start: bool| {
            let (devices, compiled) = &mut *lock(&shared);
            let encoder = match compiled {
                Some(encoder) => encoder,
                None => compiled.insert(projector.compile(devices)?),
            };
            if from_start {
                encoder.start(picture.clone());
            }
            encoder.advance()
        };
        let run = |run: &ImageRun| Run {
            coordinates: (0..run.count).map(|index| run.coordinates(index, 0)).collect(),
            advance: run.advance(),
            open: run.open,
        };
        let runs = runs(&measured.layout).map(run).collect();
        Ok(Arc::new(ingle_engine::Image::new(measured.key, runs, Box::new(encode))))
    }

    fn resized(&self, Measured { image, place, key, .. }: &Measured) -> Result<Arc<Prepared>, Error> {
        // Holding the lock keeps a crowd of requests from having more than one image in memory at its full size.
        let mut kept = lock(&self.prepared);
        let picture = match kept.iter().position(|(other, _)| other == key).and_then(|index| kept.remove(index)) {
            Some((_, picture)) => picture,
            None => {
                let picture = RgbImage::decode(image.bytes()).map_err(|error| unreadable(*place, error))?;
                Arc::new(self.projector.prepare(picture.width, picture.height, &picture.rgb))
            }
        };
        if kept.len() == KEPT {
            kept.pop_front();
        }
        kept.push_back((*key, picture.clone()));
        Ok(picture)
    }
}
