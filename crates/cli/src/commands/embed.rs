//! `ingle embed`.

use std::{
    io::{self, BufWriter, Write},
    time::Instant,
};

use clap::ValueEnum;
use ingle::{EmbedInput, EmbedOptions, Model, Pooling};
use serde_json::to_string;

use crate::{
    flags::{LoadFlags, ModelName},
    input::{Prompt, unescape, with_line_feeds},
    output::{Bars, note},
    usage::usage_error,
};

#[derive(clap::Args)]
pub struct Embed {
    #[command(flatten)]
    name: ModelName,
    #[command(flatten)]
    prompt: Prompt,
    #[command(flatten)]
    pooling: PoolingFlag,
    /// Scale each vector: -1 not at all, 0 to the range of 16 bits, 1 and up to a p-norm of 1
    #[arg(long, value_name = "N", default_value = "2", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    embd_normalize: i32,
    /// Keep only each vector's first N elements
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,
    /// How the vectors are printed
    #[arg(long, value_name = "FORMAT", default_value = "json", ignore_case = true)]
    embd_output_format: Output,
    /// What divides the text into inputs [default: a line break]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    embd_separator: Option<String>,
    /// With rank pooling, what divides an input into a query and a document
    #[arg(long, value_name = "TEXT", default_value = "\\t", allow_hyphen_values = true)]
    cls_separator: String,
    #[command(flatten)]
    load: LoadFlags,
}

#[derive(clap::Args)]
pub struct PoolingFlag {
    /// How tokens' vectors become a text's: mean, cls, last, rank or none [default: the model's own]
    #[arg(long, value_name = "TYPE", value_parser = pooling)]
    pub pooling: Option<Pooling>,
}

fn pooling(text: &str) -> Result<Pooling, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "mean" => Ok(Pooling::Mean),
        "cls" => Ok(Pooling::Cls),
        "last" => Ok(Pooling::Last),
        "rank" => Ok(Pooling::Rank),
        "none" => Ok(Pooling::None),
        _ => Err("it must be mean, cls, last, rank or none"),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    /// As OpenAI's API replies
    Json,
    /// As json, with the cosine similarity of each pair
    #[value(name = "json+")]
    JsonPlus,
    /// A list of lists
    Array,
    /// A line of numbers for each vector
    Raw,
    /// As llama-embedding prints them by default
    #[value(alias = "")]
    Text,
}

impl Embed {
    pub fn run(self) -> anyhow::Result<()> {
        let separator = self.embd_separator.as_deref().map(unescape);
        let divider = unescape(&self.cls_separator);
        if separator.as_deref() == Some("") || divider.is_empty() {
            return Err(usage_error("A separator is empty. Give it some text."));
        }
        let inputs = split_inputs(&self.prompt.read(false)?.unwrap_or_default(), separator.as_deref().unwrap_or("\n"));
        if inputs.is_empty() {
            return Err(usage_error("There is no text to embed. Give it with -p, -f or a pipe."));
        }
        let texts = Vec::from_iter(inputs.iter().map(String::as_str));

        let mut loading = self.load.options()?;
        loading.pooling = self.pooling.pooling;
        let model = Model::load_with(self.name.locate()?, &loading)?;
        let inputs = texts.iter().map(|text| match text.split_once(&divider) {
            Some((query, document)) if model.pooling() == Pooling::Rank => EmbedInput::Pair(query, document),
            _ => EmbedInput::Text(text),
        });
        let inputs = Vec::from_iter(inputs);
        let mut options = EmbedOptions::default();
        options.dimensions = self.dimensions;
        options.normalization = self.embd_normalize.try_into()?;

        let start = Instant::now();
        let bar = Bars::default().tokens("Embedding");
        let stream = model.vectors(&inputs, &options)?;
        let tokens = stream.tokens();
        // The bar takes the inputs to be of one length.
        let shown = (1..).zip(stream).inspect(|(done, _)| bar((tokens * done / inputs.len()) as u64, tokens as u64));
        let vectors = shown.map(|(_, vector)| vector).collect::<Result<Vec<_>, _>>()?;
        let rate = tokens as f64 / start.elapsed().as_secs_f64();
        drop(bar);

        let width = self.dimensions.unwrap_or(model.embedding_size());
        let vectors = Vec::from_iter(vectors.iter().flat_map(|vector| vector.chunks(width)));
        self.print(&vectors, &texts, model.pooling())?;
        note(format_args!("[{tokens} tokens at {rate:.1}/s]"));
        Ok(())
    }
}

impl Embed {
    fn print(&self, vectors: &[&[f32]], texts: &[&str], pooling: Pooling) -> anyhow::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        match self.embd_output_format {
            Output::Text => self.print_text(vectors, texts, pooling, &mut out)?,
            Output::Array => writeln!(out, "{}", to_string(vectors)?)?,
            Output::Raw => {
                for vector in vectors {
                    writeln!(out, "{}", Vec::from_iter(vector.iter().map(f32::to_string)).join(" "))?;
                }
            }
            Output::Json | Output::JsonPlus => {
                write!(out, r#"{{"object":"list","data":["#)?;
                for (index, vector) in vectors.iter().enumerate() {
                    let comma = if index == 0 { "" } else { "," };
                    let vector = to_string(vector)?;
                    write!(out, "{comma}\n{{\"object\":\"embedding\",\"index\":{index},\"embedding\":{vector}}}")?;
                }
                write!(out, "\n]")?;
                if self.embd_output_format == Output::JsonPlus {
                    let row = |left: &&[f32]| Vec::from_iter(vectors.iter().map(|right| cosine(left, right)));
                    write!(out, r#","cosineSimilarity":{}"#, to_string(&Vec::from_iter(vectors.iter().map(row)))?)?;
                }
                writeln!(out, "}}")?;
            }
        }
        Ok(out.flush()?)
    }

    /// Prints llama-embedding's layout: a lone text's vector whole, and otherwise a few elements of each.
    fn print_text(&self, vectors: &[&[f32]], texts: &[&str], pooling: Pooling, out: &mut impl Write) -> io::Result<()> {
        let number =
            |value: &f32| if self.embd_normalize == 0 { format!("{value:6.0} ") } else { format!("{value:9.6} ") };
        let numbers = |values: &[f32], most: usize| String::from_iter(values.iter().take(most).map(number));
        writeln!(out)?;
        for (index, vector) in vectors.iter().enumerate() {
            let shown = match pooling {
                Pooling::Rank => {
                    vector.iter().try_for_each(|score| writeln!(out, "rerank score {index}: {score:8.3}"))?;
                    continue;
                }
                Pooling::None => {
                    format!("{} ... {}", numbers(vector, 3), numbers(&vector[vector.len().saturating_sub(3)..], 3))
                }
                _ => numbers(vector, if texts.len() > 1 { 16 } else { usize::MAX }),
            };
            writeln!(out, "embedding {index}: {shown}")?;
        }
        if texts.len() > 1 && !matches!(pooling, Pooling::Rank | Pooling::None) {
            let titles = String::from_iter(texts.iter().map(|text| format!("{text:>6.6} ")));
            writeln!(out, "\ncosine similarity matrix:\n\n{titles}")?;
            for (left, text) in vectors.iter().zip(texts) {
                let row = String::from_iter(vectors.iter().map(|right| format!("{:6.2} ", cosine(left, right))));
                writeln!(out, "{row}{text:.10}")?;
            }
        }
        writeln!(out)
    }
}

/// The inputs in `text`. Blank ones at its end are dropped, and others stay, so that an input's index is its line's.
fn split_inputs(text: &str, separator: &str) -> Vec<String> {
    let text = if separator.contains('\r') { text.into() } else { with_line_feeds(text) };
    let mut inputs = Vec::from_iter(text.split(separator).map(String::from));
    while inputs.pop_if(|last| last.trim().is_empty()).is_some() {}
    // The line breaks that end a file are no part of its last input, whatever the separator.
    if let Some(last) = inputs.last_mut() {
        last.truncate(last.trim_end_matches(['\r', '\n']).len());
    }
    inputs
}

/// The cosine similarity, which is 0 if either vector is all zeros.
fn cosine(left: &[f32], right: &[f32]) -> f32 {
    let dot =
        |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>();
    (dot(left, right) / (dot(left, left) * dot(right, right)).sqrt().max(f64::MIN_POSITIVE)) as f32
}
