//! Decoding, with a scripted model.

mod batching;
mod program;
mod scripted;
mod tokens;

use ingle_engine::LogitsProcessor;
use ingle_text::Token;

use self::{scripted::Scripted, tokens::*};
use super::{logits_processor::TimestampProcessor, vocabulary::Vocabulary};
use crate::{
    Language, Segment, TranscribeOptions,
    tests::{Spoken, chunks, recording, speech},
    units::SECOND,
};

fn texts(segments: &[Segment]) -> Vec<&str> {
    segments.iter().map(|segment| segment.text.as_str()).collect()
}

fn with(change: impl FnOnce(&mut TranscribeOptions)) -> TranscribeOptions {
    let mut options = TranscribeOptions::default();
    change(&mut options);
    options
}

/// Three seconds with one word in them.
fn clip() -> Vec<f32> {
    recording(150, 0.001, &[(b'a', 10..30)])
}

fn spelled(words: &[Spoken]) -> String {
    words.iter().flat_map(|&(letter, _)| [' ', letter.into()]).collect()
}

#[test]
fn long_recordings_lose_and_repeat_no_words() {
    // With pauses and in noise, from a model that stops early, and from one whose times are off.
    for (background, most, late) in [(0.0, 99, 0), (0.15, 99, 0), (0.001, 5, 0), (0.15, 99, 12), (0.15, 5, 12)] {
        for period in [35, 37, 41] {
            let words = speech(130, period);
            let samples = recording(130 * period, background, &words);
            let segments = Scripted::transcribing(most, late).transcribe(&samples, &with(|options| options.beams = 1));
            assert_eq!(texts(&segments).concat(), spelled(&words), "{background} {most} {late} {period}");
            assert!(segments.windows(2).all(|pair| pair[0].start < pair[0].end && pair[0].end <= pair[1].start));
        }
    }
}

#[test]
fn a_model_without_timestamps_gets_windows_that_end_between_words() {
    let words = speech(100, 37);
    let model = Scripted::new(|words, _| vec![(bytes(spelled(words)), 1.0)]);
    let model = model.with(|vocabulary| vocabulary.has_timestamps = false);
    let segments = model.transcribe(&recording(3700, 0.15, &words), &with(|options| options.beams = 1));
    assert_eq!(texts(&segments).concat(), spelled(&words));
    assert!(model.state().prompts.iter().all(|prompt| prompt.last() == Some(&NO_TIMESTAMPS)));
}

#[test]
fn speech_that_follows_only_a_note_is_transcribed() {
    // The model closes its phrase at the edge, leaves it open, only opens it, or stops before it.
    for (start, kept) in [(500, usize::MAX), (500, 3), (500, 1), (1200, 0)] {
        let mut words = speech(40, 35);
        words.iter_mut().for_each(|(_, time)| *time = time.start + start..time.end + start);
        let model = Scripted::new(move |words, _| {
            let (Some((_, first)), Some((_, last))) = (words.first(), words.last()) else { return Vec::new() };
            let said = phrase(first.start..last.end, spelled(words));
            if first.start < SECOND {
                return vec![(said, 1.0)];
            }
            vec![([&phrase(0..start, " [Music]"), &said[..kept.min(said.len())]].concat(), 1.0)]
        });
        let options = with(|options| (options.beams, options.entropy_threshold) = (1, 0.0));
        let segments = model.transcribe(&recording(start + 1400, 0.15, &words), &options);
        assert_eq!(texts(&segments).concat(), format!(" [Music]{}", spelled(&words)), "{start} {kept}");
    }
}

#[test]
fn a_phrase_too_long_for_its_window_is_transcribed_in_parts() {
    fn lengthy(words: &[Spoken]) -> String {
        let word = |letter: u8| (0..14).map(move |index| char::from(b'a' + (letter % 26 + index * index) % 26));
        words.iter().flat_map(|&(letter, _)| [' '].into_iter().chain(word(letter))).collect()
    }
    for (has_timestamps, background) in [(true, 0.0), (true, 0.15), (false, 0.15)] {
        let words = speech(60, 37);
        let model = Scripted::new(move |words, _| {
            let time = words[0].1.start..words[words.len() - 1].1.end;
            vec![(if has_timestamps { phrase(time, lengthy(words)) } else { bytes(lengthy(words)) }, 1.0)]
        });
        let model = model.with(|vocabulary| vocabulary.has_timestamps = has_timestamps);
        let segments = model.transcribe(&recording(60 * 37, background, &words), &with(|options| options.beams = 1));
        assert_eq!(texts(&segments).concat(), lengthy(&words), "{has_timestamps} {background}");
    }
}

#[test]
fn silence_and_faint_steady_noise_never_reach_the_model() {
    let model = Scripted::saying(phrase(0..50, " you"));
    for samples in [Vec::new(), recording(4000, 0.0, &[]), recording(4000, 0.003, &[]), vec![0.25; 99_000]] {
        assert_eq!(model.transcribe(&samples, &TranscribeOptions::default()), []);
    }
    assert_eq!(model.state().encoded, 0);

    let model = Scripted::transcribing(99, 0);
    let samples = recording(9000, 0.0, &[(b'a', 4000..4020), (b'b', 8000..8020)]);
    let segments = model.transcribe(&samples, &TranscribeOptions::default());
    let found: Vec<_> = segments.iter().map(|segment| (segment.text.as_str(), segment.start, segment.end)).collect();
    assert_eq!((found, model.state().encoded), (vec![(" a", 80.0, 80.4), (" b", 160.0, 160.4)], 2));
}

#[test]
fn a_loud_steady_noise_gives_no_words_if_the_model_has_any_doubt() {
    let model = Scripted::saying(phrase(0..50, " Thanks."));
    let noise = recording(150, 0.1, &[]);
    assert_eq!(texts(&model.transcribe(&noise, &TranscribeOptions::default())), [" Thanks."]);
    model.state().first_logits.push((NO_TIMESTAMPS - 1, 0.0));
    assert_eq!(model.transcribe(&noise, &TranscribeOptions::default()), []);
    assert_eq!(texts(&model.transcribe(&clip(), &TranscribeOptions::default())), [" Thanks."]);
}

#[test]
fn nothing_is_made_up_after_the_sound_ends_and_a_note_of_silence_is_no_text() {
    let model = Scripted::saying([phrase(0..30, " Yes."), phrase(30..90, " Thank you.")].concat());
    let samples = recording(500, 0.0, &[(b'a', 10..30)]);
    assert_eq!(texts(&model.transcribe(&samples, &TranscribeOptions::default())), [" Yes."]);
    let model = Scripted::saying([phrase(0..30, " [BLANK_AUDIO]"), phrase(30..90, " [Music]")].concat());
    assert_eq!(texts(&model.transcribe(&clip(), &TranscribeOptions::default())), [" [Music]"]);
}

#[test]
fn a_clip_of_a_twentieth_of_a_second_is_transcribed_and_no_time_lies_past_its_end() {
    let samples = &recording(3, 0.0, &[(b'a', 0..3)])[..800];
    let segments = Scripted::saying(phrase(0..100, " Hi.")).transcribe(samples, &TranscribeOptions::default());
    assert_eq!((texts(&segments), segments[0].end), (vec![" Hi."], 0.05));
}

#[test]
fn a_character_is_never_split_between_segments() {
    let text = "日本語".as_bytes();
    let script = [phrase(0..10, &text[..4]), phrase(10..20, &text[4..6]), phrase(20..30, &text[6..])].concat();
    let segments = Scripted::saying(script).transcribe(&clip(), &TranscribeOptions::default());
    assert_eq!((texts(&segments), segments[0].end), (vec!["日本", "語"], 0.4));
    let segments = Scripted::saying(phrase(0..30, &text[..4])).transcribe(&clip(), &TranscribeOptions::default());
    assert_eq!(texts(&segments), ["日"]);
}

#[test]
fn beams_find_the_likelier_transcript_that_greedy_passes_over() {
    let scripts = [(" ax", 0.3), (" ay", 0.29), (" bz", 0.41)].map(|(text, weight)| (phrase(0..30, text), weight));
    let model = Scripted::new(move |_, _| scripts.to_vec());
    for (beams, expected, probability) in [(1, " ax", 0.3_f32), (2, " bz", 0.41), (5, " bz", 0.41)] {
        let segments = model.transcribe(&clip(), &with(|options| options.beams = beams));
        assert_eq!(texts(&segments), [expected]);
        // Two timestamps, three bytes and the end.
        assert!((segments[0].avg_logprob - probability.ln() / 6.0).abs() < 1e-5);
    }
}

#[test]
fn beams_prefer_a_less_likely_transcript_to_one_that_loops() {
    let scripts = [(" no".repeat(20), 0.7), (" Fine.".into(), 0.3)].map(|(text, weight)| (phrase(0..30, text), weight));
    let model = Scripted::new(move |_, _| scripts.to_vec());
    let options = with(|options| options.temperature_increment = 0.0);
    assert_eq!(texts(&model.transcribe(&clip(), &options)), [" Fine."]);
}

#[test]
fn a_loop_is_tried_again_at_higher_temperatures_and_at_last_without_the_earlier_text() {
    for looping in [" no".repeat(20), " and so it went on,".repeat(20)] {
        let model = Scripted::new(move |_, prompt| {
            vec![(phrase(0..30, if prompt[0] == PREVIOUS { &looping } else { " Free." }), 1.0)]
        });
        let mut options = with(|options| (options.prompt, options.best_of) = ("Before".into(), 1));
        let segments = model.transcribe(&clip(), &options);
        assert_eq!((texts(&segments), segments[0].temperature), (vec![" Free."], 0.6));
        options.temperature_increment = 0.0;
        options.beams = 1;
        let kept = &model.transcribe(&clip(), &options)[0];
        assert!(kept.compression_ratio > 2.4, "{} for {:?}", kept.compression_ratio, kept.text);
    }
}

#[test]
fn an_unsure_window_is_tried_at_each_temperature_unless_it_has_no_speech() {
    let pairs = (b'A'..=b'Z').flat_map(|first| (b'a'..=b'z').map(move |second| (phrase(0..30, [first, second]), 1.0)));
    let model = Scripted::new(move |_, _| pairs.clone().collect());
    let kept = model.transcribe(&clip(), &TranscribeOptions::default());
    // One search, and five samples at each of five temperatures.
    assert_eq!((kept.len(), model.state().prompts.len()), (1, 26));
    model.state().first_logits.push((NO_TIMESTAMPS - 1, 1.0));
    assert_eq!((model.transcribe(&clip(), &TranscribeOptions::default()), model.state().prompts.len()), (vec![], 27));
    let kept = model.transcribe(&clip(), &with(|options| options.logprob_threshold = -2.0));
    assert!((kept[0].no_speech_prob - 1.0 / (1.0 + (-1_f32).exp())).abs() < 1e-5);
}

#[test]
fn the_detected_language_and_the_task_open_the_window_which_is_encoded_once() {
    let model = Scripted::saying(phrase(0..30, " Hi."));
    let samples = clip();
    model.state().first_logits.push((START + 3, 3_f32.ln()));
    let options = with(|options| (options.translate, options.prompt) = (true, "<|de|>".into()));
    let mut session = model.start(&options);
    assert!(session.prepare(&mut chunks(&samples)).unwrap());
    session.detect_language().unwrap();
    let (language, probability) = session.language().unwrap();
    assert!(language.name() == "german" && (probability - 0.75).abs() < 1e-5);
    session.transcribe_window().unwrap();
    let prompt = [vec![PREVIOUS], bytes(" <|de|>"), vec![START, START + 3, TRANSLATE]].concat();
    let state = model.state();
    assert_eq!((state.encoded, &state.prompts), (1, &vec![prompt]));
}

#[test]
fn later_windows_are_conditioned_on_the_latest_text_and_a_carried_prompt() {
    let samples = recording(2400, 0.0, &speech(60, 40));
    let mut options = with(|options| (options.prompt, options.max_context, options.beams) = ("P".into(), Some(5), 1));
    let mut told = |carry_prompt| {
        options.carry_prompt = carry_prompt;
        let model = Scripted::transcribing(99, 0);
        let first = model.transcribe(&samples, &options).into_iter().take_while(|segment| segment.window_start == 0.0);
        let last = first.last().unwrap();
        let ending = [bytes(&last.text), vec![at((last.end * 50.0).round() as usize)]].concat();
        let earlier = model.state().prompts[1][1..6].to_vec();
        (earlier, ending)
    };
    let (earlier, ending) = told(false);
    assert!(earlier.ends_with(&ending[ending.len() - 3..]) && !earlier.starts_with(&bytes(" P")));
    assert_eq!(told(true).0, [&bytes(" P"), &ending[ending.len() - 3..]].concat());
}

#[test]
fn an_offset_and_a_duration_choose_the_part_and_times_stay_the_recordings() {
    let words = speech(20, 50);
    let options = with(|options| (options.offset, options.duration) = (5.0, Some(3.0)));
    let segments = Scripted::transcribing(99, 0).transcribe(&recording(1000, 0.0, &words), &options);
    assert_eq!((texts(&segments), segments[0].start), (vec![&*spelled(&words[5..8])], 5.06));
}

#[test]
fn timestamps_come_in_pairs_and_never_go_back() {
    let mut row = vec![0.0; at(1501) as usize];
    let mut processor = TimestampProcessor {
        vocabulary: Vocabulary::new(tokenizer(0), &sizes(row.len(), 4)).unwrap().into(),
        suppressed: [9].into(),
        prompt_tokens: 1,
        sound_end: None,
        entropy_threshold: 0.0,
    };
    let mut allowed = |row: &[f32], tokens: &[Token]| {
        let mut logits = row.to_vec();
        processor.process(&[&[START], tokens].concat(), &mut logits);
        Vec::from_iter((0..).zip(logits).filter(|(_, logit)| logit.is_finite()).map(|(token, _)| token))
    };
    // Each timestamp is no likelier than a word, but together they are.
    assert_eq!(allowed(&row, &[at(7), 65]), Vec::from_iter(at(8)..=at(1500)));
    row[..at(0) as usize].fill(20.0);
    let text = || (0..=END).filter(|&token| token != 9);
    assert_eq!(allowed(&row, &[]), Vec::from_iter(at(0)..=at(50)));
    assert_eq!(allowed(&row, &[at(7)]), Vec::from_iter(text()));
    assert_eq!(allowed(&row, &[at(7), 65]), Vec::from_iter(text().chain(at(8)..=at(1500))));
    assert_eq!(allowed(&row, &[at(7), 65, at(9)]), Vec::from_iter([END].into_iter().chain(at(9)..=at(1500))));
    assert_eq!(allowed(&row, &[at(7), 65, at(9), at(9)]), Vec::from_iter(text()));
}

#[test]
fn the_published_vocabularies_have_their_published_tokens() {
    let tokenizer = tokenizer(51_866);
    let of = |size, layers| Vocabulary::new(tokenizer.clone(), &sizes(size, layers)).unwrap();
    let specials = |known: Vocabulary| [known.end, known.task(false), known.no_timestamps(), known.previous()];
    assert_eq!(specials(of(51_864, 4)), [50_256, 50_358, 50_362, 50_360]);
    assert_eq!(specials(of(51_865, 4)), [50_257, 50_359, 50_363, 50_361]);
    assert_eq!(specials(of(51_866, 4)), [50_257, 50_360, 50_364, 50_362]);
    assert_eq!([of(51_865, 2).has_timestamps, of(51_866, 2).has_timestamps], [false, true]);
    let warns = |(size, layers, translate)| {
        let options = with(|options| options.translate = translate);
        let model = Scripted::saying(Vec::new()).with(|vocabulary| *vocabulary = of(size, layers));
        model.start(&options).warning().is_some()
    };
    let cases = [(51_866, 4, true), (51_866, 2, true), (51_866, 4, false), (51_866, 32, true), (51_865, 4, true)];
    assert_eq!(cases.map(warns), [true, true, false, false, false]);

    let check = |size, name: &str| of(size, 4).check_language(&with(|options| options.language = Some(name.into())));
    let code = |size, name| check(size, name).unwrap().map(Language::code);
    let codes = ["pt-BR", " German", "AUTO", "nb_NO", "yue"].map(|name| code(51_866, name));
    assert_eq!((codes, code(51_864, "auto")), ([Some("pt"), Some("de"), None, Some("no"), Some("yue")], Some("en")));
    assert!(check(51_865, "yue").unwrap_err().to_string().contains("af, am, ar,"));
    assert!(check(51_864, "de").unwrap_err().to_string().contains("only English"));
}
