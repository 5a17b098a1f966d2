//! What ends a reply, what is refused, and what is reused.

use std::{
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
};

use std::time::Duration;

use ingle::{Ending, ErrorKind, Event, LoadOptions, Model, ReplyOptions};
use ingle_testkit::{END_OF_TEXT, END_OF_TURN, Format, START_OF_TURN, Tiny};

use crate::{finish, greedy, load, script};

#[test]
fn a_reply_ends_at_the_first_limit_that_it_meets() {
    let (model, _folder) = load(&Tiny::reciting(&script("abcdea", &[])), 16);
    let cases: [(usize, &[&str], &str, Ending); 8] = [
        (0, &[], "", Ending::MaxTokens),
        (7, &[], "bcdeabc", Ending::MaxTokens),
        (99, &[], "bcdeabcdeabcdeab", Ending::ContextFull),
        (99, &["eab"], "bcd", Ending::StopString),
        (99, &["b"], "", Ending::StopString),
        (99, &["ab", "cdx", "de"], "bc", Ending::StopString),
        (3, &["cd"], "b", Ending::StopString),
        (3, &["cde"], "bcd", Ending::MaxTokens),
    ];
    for (max_tokens, stops, text, ending) in cases {
        let mut options = greedy(max_tokens);
        options.stop = stops.iter().map(|&stop| stop.into()).collect();
        let mut reply = model.complete("a", &options).unwrap();
        assert_eq!(finish(&mut reply), (text.into(), ending), "{max_tokens} tokens, stopping at {stops:?}");
        assert!(reply.next().is_none());
    }
}

#[test]
fn every_end_of_turn_token_ends_a_reply_unless_that_is_forbidden() {
    let declared_in_config = u32::from(b'!');
    for end in [END_OF_TURN, END_OF_TEXT, declared_in_config] {
        let mut tiny = Tiny::reciting(&script("abc", &[end]));
        tiny.config["eos_token_id"] = vec![END_OF_TURN, declared_in_config].into();
        let (model, _folder) = load(&tiny, 64);
        let mut options = greedy(9);
        let mut reply = model.complete("a", &options).unwrap();
        assert_eq!(finish(&mut reply), ("bc".into(), Ending::Finished), "token {end}");
        assert_eq!(reply.usage().generated_tokens, 3);

        options.ignore_eos = true;
        assert_eq!(finish(&mut model.complete("a", &options).unwrap()).1, Ending::MaxTokens, "token {end}");
    }
}

#[test]
fn text_comes_in_whole_characters_and_without_control_tokens() {
    let (model, _folder) = load(&Tiny::reciting(&script("a語", &[START_OF_TURN, b'z'.into(), END_OF_TURN])), 64);
    let events: Vec<_> = model.complete("a", &greedy(9)).unwrap().map(Result::unwrap).collect();
    assert_eq!(events, [Event::Text("語".into()), Event::Text("z".into()), Event::End(Ending::Finished)]);
}

#[test]
fn a_seed_fixes_the_text_and_no_seed_does_not() {
    let (model, _folder) = load(&Tiny::dense(64), 64);
    let texts = [Some(1), Some(1), Some(2), None, None].map(|seed| {
        let mut options = greedy(32);
        options.sampling.temperature = 2.0;
        options.sampling.seed = seed;
        options.ignore_eos = true;
        model.complete("Once", &options).unwrap().text().unwrap()
    });
    assert_eq!(texts[0], texts[1]);
    assert_ne!(texts[1], texts[2]);
    assert_ne!(texts[3], texts[4]);
}

#[test]
fn a_cancelled_or_dropped_reply_frees_the_model_for_the_next() {
    // Left alone, this reply would take days to fill the context.
    const CONTEXT: usize = 1 << 24;
    let (model, _folder) = load(&Tiny::reciting(&script("aba", &[])), CONTEXT);
    let mut cancelled = model.complete("a", &greedy(CONTEXT)).unwrap();
    assert_eq!(cancelled.next().unwrap().unwrap(), Event::Text("b".into()));
    let canceller = cancelled.canceller();
    std::thread::spawn(move || canceller.cancel()).join().unwrap();
    assert_eq!(finish(&mut cancelled).1, Ending::Cancelled);

    // These are more than run side by side, so the last reply starts only if they give their places up.
    (0..200).for_each(|_| drop(model.complete("a", &greedy(CONTEXT)).unwrap()));
    assert_eq!(model.complete("b", &greedy(3)).unwrap().text().unwrap(), "aba");
}

#[test]
fn waiting_gives_up_while_a_reply_has_nothing_and_takes_no_event_from_it() {
    // The first reply never ends, and has the only place.
    let folder = tempfile::tempdir().unwrap();
    let mut options = ingle::LoadOptions::default();
    options.context = Some(1 << 24);
    options.parallel = Some(1);
    options.threads = Some(1);
    let model =
        ingle::Model::load_with(Tiny::reciting(&script("aba", &[])).write_folder(folder.path()), &options).unwrap();
    let endless = model.complete("a", &greedy(1 << 24)).unwrap();
    let mut queued = model.complete("b", &greedy(3)).unwrap();
    assert!(!queued.wait(Duration::ZERO) && !queued.wait(Duration::from_millis(5)));
    drop(endless);
    assert!(queued.wait(Duration::MAX) && queued.wait(Duration::ZERO));
    assert_eq!(finish(&mut queued), ("aba".into(), Ending::MaxTokens));
    assert!(queued.wait(Duration::MAX) && queued.next().is_none());
}

#[test]
fn a_shared_prefix_is_reused_in_whole_pages_and_changes_nothing() {
    let [(used, _first), (fresh, _second)] = [(); 2].map(|()| load(&Tiny::dense(64), 256));
    let prefix = "Forty bytes of text, and so forty tokens";
    used.complete(&format!("{prefix} and one end"), &greedy(4)).unwrap().text().unwrap();
    let [reused, computed] = [used, fresh].map(|model| {
        let mut reply = model.complete(&format!("{prefix}, then another"), &greedy(24)).unwrap();
        (reply.text().unwrap(), reply.usage().reused_tokens)
    });
    assert_eq!((reused.1, computed.1), (32, 0));
    assert_eq!(reused.0, computed.0);
}

#[test]
fn an_impossible_request_is_refused_with_its_numbers() {
    let (model, folder) = load(&Tiny::dense(64), 40);
    let with = |change: fn(&mut ReplyOptions)| {
        let mut options = greedy(1);
        change(&mut options);
        options
    };
    for (prompt, options, expected) in [
        (41, greedy(1), "has 41 tokens, but the context holds 40"),
        (0, greedy(1), "prompt is empty"),
        (1, with(|options| options.sampling.temperature = f32::NAN), "temperature is NaN"),
        (1, with(|options| options.sampling.top_p = 1.5), "top-p is 1.5"),
        (1, with(|options| options.sampling.repeat_penalty = 0.0), "repeat penalty is 0"),
    ] {
        let message = model.complete(&"x".repeat(prompt), &options).expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(model.complete(&"x".repeat(40), &greedy(1)).unwrap().text().unwrap().len(), 1);

    let mut options = LoadOptions::default();
    options.context = Some(usize::MAX);
    let message = Model::load_with(folder.path().join("tiny.gguf"), &options).err().unwrap().to_string();
    assert!(message.contains("from 1 to 16777216"), "{message}");
}

#[test]
fn one_weight_that_is_not_a_number_gives_an_error_and_no_text() {
    let layer = ["input_layernorm", "self_attn.k_proj", "self_attn.v_proj", "block_sparse_moe.gate"];
    for tensor in
        layer.map(|name| format!("model.layers.0.{name}.weight")).into_iter().chain(["model.norm.weight".into()])
    {
        let mut tiny = Tiny::experts(64);
        *tiny.tensor(&tensor).values.last_mut().unwrap() = f32::NAN;
        let folder = tempfile::tempdir().unwrap();
        // A norm stays F32 in a quantized file, and its NaN must get through int8 activations.
        let path = match tensor.contains("norm") {
            true => tiny.write_gguf(folder.path().join("tiny.gguf"), Format::Q8_0),
            false => tiny.write_folder(folder.path()),
        };
        let message = Model::load(path).unwrap().complete("a", &greedy(4)).unwrap().text().unwrap_err().to_string();
        assert!(message.contains("not a number"), "{tensor}: {message}");
    }
}

#[test]
fn a_polled_reply_wakes_its_task_and_names_its_stop_string() {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }
    let (model, _folder) = load(&Tiny::reciting(&script("abcdea", &[])), 16);
    let mut options = greedy(9);
    options.stop = vec!["x".into(), "ab".into(), "de".into()];
    let mut reply = model.complete("a", &options).unwrap();
    let mut text = String::new();
    let (bell, rung) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(bell)));
    loop {
        match reply.poll_next(&mut Context::from_waker(&waker)) {
            Poll::Pending => rung.recv().unwrap(),
            Poll::Ready(Some(Ok(Event::Text(more)))) => text += &more,
            Poll::Ready(Some(last)) => assert_eq!(last.unwrap(), Event::End(Ending::StopString)),
            Poll::Ready(None) => break,
        }
    }
    assert_eq!((text.as_str(), reply.stop_string()), ("bc", Some("de")));
}

#[test]
fn a_refusal_tells_its_kind() {
    let (model, _folder) = load(&Tiny::dense(64), 16);
    let mut biased = greedy(1);
    biased.sampling.logit_bias.push((1 << 20, 1.0));
    let kind = |prompt: &[u32], options| model.complete_tokens(prompt, options).err().map(|error| error.kind());
    let plain = greedy(1);
    assert!(matches!(kind(&[1; 17], &plain), Some(ErrorKind::TooLong { tokens: 17, context: 16, .. })));
    assert_eq!(kind(&[1 << 20], &plain), Some(ErrorKind::Input));
    assert_eq!(kind(&[1], &biased), Some(ErrorKind::Setting));
}

#[test]
fn a_failed_load_tells_its_kind() {
    let (_, folder) = load(&Tiny::dense(64), 16);
    let path = folder.path().join("tiny.gguf");
    let kind = |change: &dyn Fn(&mut ingle::LoadOptions)| {
        let mut options = ingle::LoadOptions::default();
        change(&mut options);
        ingle::Model::load_with(&path, &options).unwrap_err().kind()
    };
    assert_eq!(kind(&|options| options.threads = Some(0)), ErrorKind::Setting);
    assert_eq!(kind(&|options| options.devices = vec!["bogus".into()]), ErrorKind::Setting);
    assert_eq!(kind(&|options| options.devices = vec!["cpu".into(), "vulkan0".into()]), ErrorKind::Setting);
    assert_eq!(kind(&|options| options.tensor_split = vec![-1.0]), ErrorKind::Setting);
    assert_eq!(kind(&|options| options.adapters = vec![(path.clone(), f32::NAN)]), ErrorKind::Setting);
    assert_eq!(kind(&|options| options.adapters = vec![("gone.gguf".into(), 1.0)]), ErrorKind::NotFound);
    assert_eq!(kind(&|options| options.projector = Some("gone.gguf".into())), ErrorKind::NotFound);
    assert_eq!(kind(&|options| options.adapters = vec![(path.clone(), 1.0)]), ErrorKind::Other);
}

/// The main thread of a program on Windows has 1 MiB.
#[test]
fn a_model_loads_and_replies_on_half_a_mebibyte_of_stack() {
    let reply = || {
        let (model, _folder) = load(&Tiny::reciting(&script("abcdea", &[])), 16);
        model.complete("a", &greedy(3)).unwrap().text().unwrap()
    };
    assert_eq!(std::thread::Builder::new().stack_size(512 << 10).spawn(reply).unwrap().join().unwrap(), "bcd");
}

#[test]
fn replies_that_are_paused_unread_hold_up_no_other_and_lose_nothing() {
    let (model, _folder) = load(&Tiny::reciting(&script("abcdea", &[])), 512);
    let start = || {
        let reply = model.complete("a", &greedy(400)).unwrap();
        reply.limit_unread(1000);
        reply
    };
    // Together they need more than the context, and the last is read first.
    let mut replies = [start(), start(), start()];
    for reply in replies.iter_mut().rev() {
        assert_eq!(finish(reply), ("bcdea".repeat(80), Ending::MaxTokens));
    }
}

#[test]
fn dropping_a_paused_reply_frees_its_pages() {
    let (model, _folder) = load(&Tiny::reciting(&script("abcdea", &[])), 4096);
    let mut options = greedy(usize::MAX);
    options.keep = Some(1);
    let mut endless = model.complete("a", &options).unwrap();
    endless.limit_unread(0);
    assert!(endless.wait(Duration::from_secs(600)));
    assert_eq!(finish(&mut model.complete("a", &greedy(5)).unwrap()).0, "bcdea");
    drop(endless);
    let gone = (0..60_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        model.activity().pages_in_use == 0
    });
    assert!(gone, "the engine slept on");
}
