//! Interactive completion: the model and the user take turns to extend one text.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;
use ingle::{Ending, Event, Model, ReplyOptions, Usage};

use crate::{
    commands::console::{Console, Typed, take_line},
    input::Prompt,
    output::note,
    reply::timings,
};

/// The editor redraws the line that it is on, which is safe only if that has not wrapped.
const MAX_REDRAWN: usize = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Interactive mode")]
pub struct InteractiveFlags {
    /// Take turns: control comes to you at Ctrl-C, at -r, after -n tokens, or when the model ends its turn
    #[arg(short, long)]
    interactive: bool,
    /// Take turns as with -i, and you go first (-if)
    #[arg(long, alias = "if")]
    interactive_first: bool,
    /// Hand over control after this text, or without -i, end; may be given several times
    #[arg(short, long, value_name = "TEXT", action = clap::ArgAction::Append, allow_hyphen_values = true)]
    reverse_prompt: Vec<String>,
    /// Put this before what you type
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    in_prefix: String,
    /// Put the BOS token before --in-prefix
    #[arg(long)]
    in_prefix_bos: bool,
    /// Put this after what you type
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    in_suffix: String,
    /// Read lines until one ends in \ or / (-mli)
    #[arg(long, alias = "mli")]
    multiline_input: bool,
    /// Read the name of a control token that you type as that token
    #[arg(long)]
    interactive_specials: bool,
}

impl InteractiveFlags {
    pub fn is_interactive(&self) -> bool {
        self.interactive || self.interactive_first
    }

    /// Whether the flags ask for more than one plain completion.
    pub fn needs_loop(&self) -> bool {
        self.is_interactive() || !self.reverse_prompt.is_empty()
    }

    pub fn run(&self, model: &Model, start: &str, options: ReplyOptions, prompt: &Prompt) -> anyhow::Result<()> {
        let reverse = self.reverse_prompt.iter().map(|text| prompt.unescaped(text)).filter(|text| !text.is_empty());
        let mut text = Text::new(model, start, options, reverse.collect())?;
        if !self.is_interactive() {
            let (_, usage) = text.generate(None)?;
            text.end_line();
            note(timings(usage));
            return Ok(());
        }
        let mut console = Console::open(&[])?;
        let tokenizer = model.tokenizer();
        let [prefix, suffix] = [&self.in_prefix, &self.in_suffix].map(|text| prompt.unescaped(text));
        let sends = if self.multiline_input { "A line that ends in \\" } else { "Enter" };
        note(format_args!("Ctrl-C takes control. {sends} gives it back, and Ctrl-D leaves."));
        text.echo(start);
        text.cache_initial_prompt()?;
        let ends_in_reverse_prompt =
            text.reverse.iter().any(|reverse| start.trim_end_matches(['\r', '\n']).ends_with(reverse));
        let mut is_models_turn = !self.interactive_first && !start.is_empty() && !ends_in_reverse_prompt;
        let mut latest = None;
        loop {
            if is_models_turn && !text.tokens.is_empty() {
                let (ending, usage) = text.generate(Some(&console))?;
                latest = Some(usage);
                match ending {
                    Ending::Finished => text.write_reverse_prompt()?,
                    Ending::ContextFull if text.options.keep.is_none() => break,
                    _ => {}
                }
            }
            text.echo(&prefix);
            if text.line.chars().count() > MAX_REDRAWN {
                text.end_line();
            }
            let take = |text: &mut String, line: &str| take_line(text, line, self.multiline_input);
            let Typed::Text(typed) = console.read(&std::mem::take(&mut text.line), "", take)? else { break };
            is_models_turn = true;
            // An empty line only gives control back.
            if !matches!(typed.as_str(), "" | "\n") {
                let mut tokens = Vec::new();
                if self.in_prefix_bos {
                    tokens.extend(tokenizer.bos());
                }
                tokens.extend(tokenizer.encode(&prefix, false, true));
                tokens.extend(tokenizer.encode(&prompt.unescaped(&typed), false, self.interactive_specials));
                tokens.extend(tokenizer.encode(&suffix, false, true));
                match text.append(&tokens) {
                    Ok(()) => text.echo(&suffix),
                    Err(error) => {
                        note(format_args!("error: {error}"));
                        is_models_turn = false;
                    }
                }
            }
        }
        text.end_line();
        if let Some(usage) = latest {
            note(timings(usage));
        }
        Ok(())
    }
}

/// The text so far.
struct Text<'a> {
    model: &'a Model,
    options: ReplyOptions,
    reverse: Vec<String>,
    /// The text's tokens, as many as the context holds.
    tokens: Vec<u32>,
    /// What the terminal shows before its cursor.
    line: String,
}

impl<'a> Text<'a> {
    fn new(model: &'a Model, start: &str, mut options: ReplyOptions, reverse: Vec<String>) -> anyhow::Result<Self> {
        let tokens = model.tokenizer().encode(start, true, true);
        let context = model.context_size();
        let count = tokens.len();
        ensure!(count <= context, "The prompt has {count} tokens, but the context holds {context}. Raise -c.");
        let bos_len = usize::from(tokens.first().is_some_and(|&first| Some(first) == model.tokenizer().bos()));
        options.keep = options.keep.map(|keep| keep.clamp(bos_len, count).min(context.saturating_sub(3)));
        Ok(Self { model, options, reverse, tokens, line: String::new() })
    }

    /// Unless all of the text is to be saved, a prompt cache gets the initial prompt, and nothing that is typed.
    fn cache_initial_prompt(&mut self) -> anyhow::Result<()> {
        if let Some(cache) = self.options.prompt_cache.take_if(|cache| !cache.with_reply)
            && !self.tokens.is_empty()
        {
            let mut options = ReplyOptions::default();
            options.max_tokens = Some(0);
            options.prompt_cache = Some(cache);
            self.model.complete_tokens(&self.tokens, &options)?.try_for_each(|event| event.map(drop))?;
        }
        Ok(())
    }

    /// Appends `tokens`. A full context is shifted as the engine does it, by dropping the older half of what is not
    /// kept.
    fn append(&mut self, tokens: &[u32]) -> anyhow::Result<()> {
        let keep = self.options.keep.unwrap_or(self.tokens.len());
        let context = self.model.context_size();
        let count = tokens.len();
        let capacity = context - keep;
        ensure!(
            count <= capacity,
            "That is {count} tokens, but the context has room for {capacity}. Say less, or raise -c."
        );
        while self.tokens.len() + count > context {
            self.tokens.drain(keep..keep + (self.tokens.len() - keep).div_ceil(2));
        }
        self.tokens.extend(tokens);
        Ok(())
    }

    /// Adds the model's own tokens. Those that find no room are left out, and the next input is then refused.
    fn record(&mut self, tokens: &[u32]) {
        _ = tokens.iter().try_for_each(|&token| self.append(&[token]));
    }

    /// Generates and prints the model's turn.
    fn generate(&mut self, console: Option<&Console>) -> anyhow::Result<(Ending, Usage)> {
        let tokenizer = self.model.tokenizer();
        let detokenize = |tokens: &[u32]| {
            let bytes: Vec<u8> = tokens.iter().flat_map(|&token| tokenizer.piece(token)).copied().collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        // The engine looks for stop strings in the text, which has no control tokens.
        let is_plain = |text: &String| tokenizer.encode(text, false, true) == tokenizer.encode(text, false, false);
        let (plain, special): (Vec<_>, Vec<_>) = self.reverse.iter().cloned().partition(is_plain);
        let mut options = self.options.clone();
        options.stop.extend(plain.iter().cloned());
        let mut reply = self.model.complete_tokens(&self.tokens, &options)?;
        if let Some(console) = console {
            console.watch(&reply);
        }

        let mut ending = Ending::StopString;
        let mut count = 0;
        while let Some(event) = reply.next().transpose()? {
            let tokens = reply.tokens();
            let ends_one = |&end: &usize| {
                special.iter().any(|text| detokenize(&tokens[end.saturating_sub(text.len())..end]).contains(text))
            };
            let cut = (count + 1..=tokens.len()).find(ends_one);
            count = cut.unwrap_or(tokens.len());
            match event {
                Event::Text(text) if count == tokens.len() => self.print(&text)?,
                Event::End(end) if cut.is_none() => ending = end,
                _ => {}
            }
            if cut.is_some() {
                break;
            }
        }
        let tokens = &reply.tokens()[..count];
        // Unlike a stop string, a reverse prompt stays in the text.
        let whole = detokenize(tokens);
        let first = options.stop.iter().filter(|stop| !stop.is_empty()).filter_map(|stop| whole.find(stop)).min();
        let rest = match first {
            Some(start) if ending == Ending::StopString => &whole[start..],
            _ => "",
        };
        if plain.iter().any(|text| rest.starts_with(text)) {
            self.print(rest)?;
        }
        if ending == Ending::ContextFull {
            self.end_line();
            note("[The reply was cut short because the context is full. Raise -c for more.]");
        }
        self.record(tokens);
        Ok((ending, reply.usage()))
    }

    /// When the model ends its turn, the first reverse prompt is written for it.
    fn write_reverse_prompt(&mut self) -> io::Result<()> {
        let reverse_prompt = self.reverse.first().cloned().unwrap_or_default();
        self.record(&self.model.tokenizer().encode(&reverse_prompt, false, true));
        self.print("\n")?;
        self.echo(&reverse_prompt);
        Ok(())
    }

    fn print(&mut self, text: &str) -> io::Result<()> {
        let mut out = io::stdout();
        if out.is_terminal() {
            self.follow(text);
        }
        out.write_all(text.as_bytes()).and_then(|()| out.flush())
    }

    /// Shows a person what was not generated, and so does not belong on stdout.
    fn echo(&mut self, text: &str) {
        if io::stderr().is_terminal() {
            _ = write!(io::stderr(), "{text}");
            self.follow(text);
        }
    }

    fn follow(&mut self, text: &str) {
        self.line.push_str(text);
        self.line.drain(..self.line.rfind('\n').map_or(0, |end| end + 1));
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            self.echo("\n");
        }
    }
}
