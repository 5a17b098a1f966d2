//! Images in conversations: the right rows in the right places, the same bits however they are computed, and reuse.

use std::path::Path;

use ingle::{
    Conversation, ErrorKind, Event, Image, LoadOptions, Message, Model, Part, PromptCache, Reply, ReplyOptions, Usage,
};
use ingle_graph::{Backend, Limits, Reference, Step};
use ingle_media::{RgbImage, Size};
use ingle_models::{ImagePart, MediaEncoder, Projector, Source, ports};
use ingle_testkit::{Tiny, bitmap, test_image};
use tempfile::TempDir;

use crate::greedy;

/// Tiles; open runs with windows; coordinates and deep rows; and those with recurrent layers.
const FAMILIES: [&str; 4] = ["smolvlm", "gemma3", "qwen3vl", "qwen35"];
const SIZE: Size = Size { width: 40, height: 24 };

fn pixels(shade: u8) -> Vec<u8> {
    test_image(SIZE.width, SIZE.height).into_iter().map(|byte| byte ^ shade).collect()
}

/// A BMP of those pixels.
fn image(shade: u8) -> Image {
    Image::new(bitmap(&pixels(shade), SIZE.width))
}

fn folder(family: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Tiny::vision(family).write_folder(folder.path());
    folder
}

fn load(path: &Path, adjust: impl FnOnce(&mut LoadOptions)) -> Model {
    let mut options = LoadOptions::default();
    options.threads = Some(1);
    options.devices = vec!["cpu".into()];
    adjust(&mut options);
    Model::load_with(path, &options).unwrap()
}

fn asking(text: &str, shades: &[u8]) -> Conversation {
    Conversation::new(vec![
        shades.iter().map(|&shade| image(shade)).fold(Message::new("user", text), Message::with_image),
    ])
}

fn scored() -> ReplyOptions {
    let mut options = greedy(20);
    options.logprobs = Some(0);
    options.ignore_eos = true;
    options
}

fn read(mut reply: Reply) -> (Vec<(u32, f32)>, Usage) {
    let score = |event| if let Event::Token(scored) = event { Some((scored.token, scored.logprob)) } else { None };
    (reply.by_ref().map(Result::unwrap).filter_map(score).collect(), reply.usage())
}

fn answer(model: &Model, conversation: &Conversation, options: &ReplyOptions) -> (Vec<(u32, f32)>, Usage) {
    read(model.respond(conversation, options).unwrap())
}

/// The logits of the last `wanted` of `tokens`, from one step of the plain interpreter.
fn in_one_step(folder: &Path, tokens: &[u32], shades: &[u8], wanted: usize) -> Vec<f32> {
    let projector = Projector::open(folder).unwrap();
    let model =
        ingle_models::Model::build_with_companions(&Source::open(folder).unwrap(), &[], None, (&projector).into())
            .unwrap();
    let width = projector.embedding_width();
    let mut step = Step::default();
    let known = Vec::from_iter(tokens.iter().map(|&token| token.min(259)));
    step.push(&known, 0, &Vec::from_iter(0..tokens.len() as u32), wanted);

    let encode = |&shade: &u8| {
        ingle_testkit::encode(&Reference, &projector, &projector.prepare(&RgbImage::new(SIZE, pixels(shade))))
    };
    let mut elements = shades.iter().flat_map(encode);
    let layout = projector.layout(SIZE);
    let mut runs =
        layout.iter().filter_map(|part| if let ImagePart::Tokens(run) = part { Some(run) } else { None }).cycle();
    let mut mask = Vec::new();
    let mut rows = Vec::new();
    let mut coordinate = 0;
    while let Some(&token) = tokens.get(mask.len()) {
        let start = mask.len();
        if token <= 259 {
            step.set_coordinates(start, [coordinate; 3]);
            mask.push(1.0);
            rows.resize(rows.len() + width, 0.0);
            coordinate += 1;
            continue;
        }
        let run = runs.next().unwrap();
        (0..run.count).for_each(|index| step.set_coordinates(start + index, run.coordinates(index, coordinate)));
        if run.bidirectional {
            step.bidirectional_rows(start..start + run.count);
        }
        mask.resize(start + run.count, 0.0);
        rows.extend(elements.by_ref().take(run.count * width));
        coordinate += run.advance();
    }
    assert_eq!(elements.next(), None, "every row has a place");
    let mut program = Reference.compile(&model.graph, Limits { tokens: tokens.len(), outputs: wanted }).unwrap();
    let input = |name| model.graph.main().input(name).unwrap();
    program.write(input(ports::TEXT_MASK), &mask).unwrap();
    program.write(input(ports::MEDIA_EMBEDDINGS), &rows).unwrap();
    program.run(&step).unwrap().to_vec()
}

#[test]
fn a_reply_to_two_images_is_what_one_plain_step_gives() {
    for family in FAMILIES.into_iter().chain(["llava", "qwen25vl", "glm-ocr", "pixtral"]) {
        let folder = folder(family);
        let conversation = asking("Which?", &[0, 77]);
        let model = load(folder.path(), |options| options.batch = Some(7));
        let reply = answer(&model, &conversation, &scored()).0;
        let mut tokens = model.render(&conversation).unwrap().1;
        tokens.extend(reply[..reply.len() - 1].iter().map(|&(token, _)| token));
        for (logits, &(token, logprob)) in
            in_one_step(folder.path(), &tokens, &[0, 77], reply.len()).chunks(260).zip(&reply)
        {
            let expected = logits[token as usize] - logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
            assert!((logprob - expected).abs() < 0.01, "{family}: {logprob} is not {expected}");
        }
    }
}

#[test]
fn bits_are_the_same_in_any_batch_among_neighbours_with_drafts_and_when_preempted() {
    let conversations =
        [asking("a", &[1]), asking("a", &[1]), asking("a", &[2]), asking("b", &[]), asking("ab ab", &[1])];
    for family in FAMILIES {
        let folder = folder(family);
        let alone = conversations.each_ref().map(|asked| answer(&load(folder.path(), |_| {}), asked, &scored()));
        let context = alone[4].1.prompt_tokens + 60;
        for (batch, context, draft) in [(1, 4096, false), (5, context, false), (64, 4096, true)] {
            let model = load(folder.path(), |options| {
                options.batch = Some(batch);
                options.context = Some(context);
                options.draft = draft.then(|| folder.path().into());
            });
            let mut options = scored();
            options.speculation.min_tokens = 4;
            let replies = conversations.each_ref().map(|asked| model.respond(asked, &options).unwrap());
            assert_eq!(replies.map(|reply| read(reply).0), alone.clone().map(|alone| alone.0), "{family} {batch}");
        }
        let mut options = scored();
        options.beams.count = 3;
        let search =
            |batch| answer(&load(folder.path(), |options| options.batch = Some(batch)), &conversations[0], &options).0;
        assert_eq!(search(2), search(512), "{family}");
        assert_ne!(alone[0].0, alone[2].0, "{family}");
    }
}

#[test]
fn a_follow_up_reuses_its_image_and_another_of_the_same_size_never_does_in_memory_or_from_a_file() {
    for family in FAMILIES {
        let folder = folder(family);
        let mut saving = scored();
        let fresh = || load(folder.path(), |_| {});
        saving.prompt_cache = Some(PromptCache::new(folder.path().join("prompt.cache")));
        let model = fresh();
        let mut asked = asking("What?", &[1]);
        let other = asking("What?", &[2]);
        let tokens = model.render(&asked).unwrap().1;
        let first_row = tokens.iter().position(|&token| token > 259).unwrap();
        let last_row = tokens.iter().rposition(|&token| token > 259).unwrap();
        answer(&model, &asked, &saving);
        asked.messages.extend([Message::new("assistant", "That."), Message::new("user", "Why?")]);

        saving.prompt_cache.as_mut().unwrap().read_only = true;
        for (conversation, reused) in [(&asked, last_row + 1..=tokens.len()), (&other, 0..=first_row)] {
            let expected = answer(&fresh(), conversation, &scored()).0;
            for (reply, usage) in [answer(&model, conversation, &scored()), answer(&fresh(), conversation, &saving)] {
                assert_eq!(reply, expected, "{family}");
                assert!(reused.contains(&usage.reused_tokens), "{family}: {usage:?}");
            }
        }
    }
}

#[test]
fn a_full_chat_drops_a_turn_with_its_image_and_keeps_the_next() {
    let folder = folder("qwen3vl");
    let mut both = asking("a", &[1]);
    both.messages.extend([Message::new("assistant", ""), asking("b", &[2]).messages.remove(0)]);
    let context = load(folder.path(), |_| {}).render(&both).unwrap().1.len() + 5;
    let mut chat = load(folder.path(), |options| options.context = Some(context)).chat();
    chat.restore(both.messages[..2].to_vec());
    let (reply, usage) = read(chat.send_with("b", &[image(2)], &scored()).unwrap());
    assert!(reply.len() == 20 && usage.dropped_tokens > 0, "{usage:?}");
    assert_eq!(chat.messages()[..3], both.messages);
}

#[test]
fn a_typed_placeholder_stays_text_with_a_template_of_texts_or_of_parts() {
    let parts = "{% for m in messages %}{% for part in m.content %}\
        {% if part.type == 'image' %}<image>{% elif part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}{% endfor %}:";
    for (template, expected) in [("{{ messages[0].content }}:", "<image>@\n<image>:"), (parts, "<image>@<image>:")] {
        let folder = folder("llava");
        let control = r#"{"added_tokens_decoder": {"0": {"content": "<image>", "special": true}}}"#;
        std::fs::write(folder.path().join("tokenizer_config.json"), control).unwrap();
        std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
        let mut conversation = asking("<image>", &[1]);
        conversation.messages[0].content.insert(0, Part::Text("<image>".into()));
        let tokens = load(folder.path(), |_| {}).render(&conversation).unwrap().1;
        let runs = tokens.chunk_by(|&left, &right| left > 259 && right > 259);
        assert_eq!(String::from_iter(runs.map(|run| u8::try_from(run[0]).map_or('@', char::from))), expected);
    }
}

#[test]
fn an_image_that_cannot_be_taken_is_refused_with_the_cause() {
    let other = folder("gemma3");
    let folder = folder("smolvlm");
    let asked = asking("What?", &[1]);
    let refusal = |model: &Model, conversation: &Conversation| model.respond(conversation, &scored()).err().unwrap();
    let text_only_error = refusal(&load(folder.path(), |options| options.text_only = true), &asked);
    assert!(
        text_only_error.kind() == ErrorKind::Input && text_only_error.to_string().contains("only text"),
        "{text_only_error}"
    );
    let long = refusal(&load(folder.path(), |options| options.context = Some(64)), &asked);
    assert!(matches!(long.kind(), ErrorKind::TooLong { .. }) && long.to_string().contains("images take"), "{long}");

    let model = load(folder.path(), |_| {});
    let whole = image(1);
    let huge = [&whole.bytes()[..18], &[20_000_u32.to_le_bytes(); 2].concat(), &whole.bytes()[26..]].concat();
    for (file, cause) in [(&whole.bytes()[..99], "cut short"), (b"%PDF-1.7", "pdf"), (b"", "empty"), (&huge, "limit")] {
        let error = refusal(&model, &Conversation::new(vec![Message::new("user", "").with_image(Image::new(file))]));
        assert!(error.field() == Some("messages[0].images[0]") && error.to_string().contains(cause), "{error}");
    }
    let mut options = LoadOptions::default();
    options.projector = Some(other.path().into());
    let error = Model::load_with(folder.path(), &options).err().unwrap();
    assert!(error.to_string().contains("gemma3"), "{error}");
}

#[test]
fn an_image_has_the_ids_that_released_prompt_caches_hold() {
    for (family, first_id) in FAMILIES.into_iter().zip([2_451_205_628, 4_037_055_447, 2_307_554_172, 2_307_554_172]) {
        let folder = folder(family);
        let tokens = load(folder.path(), |_| {}).render(&asking("What?", &[1])).unwrap().1;
        assert_eq!(tokens.into_iter().find(|&token| token > 259), Some(first_id), "{family}");
    }
}
