//! Several recordings on one model.

use std::thread;

use super::{scripted::Scripted, with};
use crate::tests::{chunks, recording, speech};

#[test]
fn two_recordings_sent_at_once_are_decoded_in_one_batch_and_each_gets_what_it_would_alone() {
    let recordings = [37, 41].map(|period| recording(50 * period, 0.001, &speech(50, period)));
    let options = with(|options| options.beams = 3);
    let model = Scripted::transcribing(99, 0);
    let alone = recordings.each_ref().map(|samples| model.transcribe(samples, &options));
    assert!(alone[0] != alone[1] && model.state().most_windows_in_a_step == 1);
    thread::scope(|scope| {
        for (samples, expected) in recordings.iter().zip(&alone) {
            scope.spawn(|| {
                // On a busy machine, one thread may be done before the other starts.
                for _ in 0..100 {
                    assert_eq!(model.transcribe(samples, &options), *expected);
                    if model.state().most_windows_in_a_step == 2 {
                        break;
                    }
                }
            });
        }
    });
    assert_eq!(model.state().most_windows_in_a_step, 2);
}

#[test]
fn a_crowd_of_recordings_takes_the_pages_of_eight_windows_and_each_is_encoded_once() {
    let model = &Scripted::transcribing(99, 0);
    thread::scope(|scope| {
        for letter in b'a'..=b'z' {
            scope.spawn(move || {
                let segments = model.transcribe(&recording(150, 0.001, &[(letter, 10..30)]), &Default::default());
                assert_eq!(segments[0].text.as_bytes(), [b' ', letter]);
            });
        }
    });
    let state = model.state();
    assert!(state.encoded == 26 && state.cross_pages <= 8 * 94, "{} {}", state.encoded, state.cross_pages);
}

#[test]
fn a_long_recording_reuses_the_pages_of_its_earlier_windows() {
    let model = Scripted::transcribing(99, 0);
    model.transcribe(&recording(400 * 37, 0.001, &speech(400, 37)), &with(|options| options.beams = 1));
    let state = model.state();
    assert!(state.encoded >= 10 && state.cross_pages == 94 && state.pages <= 448 / 16, "{} pages", state.pages);
}

#[test]
fn transcriptions_that_only_detected_their_language_hold_up_no_other() {
    let model = Scripted::transcribing(99, 0);
    let mut sessions = Vec::new();
    for letter in b'a'..=b'l' {
        let mut session = model.start(&Default::default());
        assert!(session.prepare(&mut chunks(&recording(150, 0.001, &[(letter, 10..30)]))).unwrap());
        session.detect_language().unwrap();
        sessions.push((letter, session));
    }
    for (letter, mut session) in sessions {
        assert_eq!(session.transcribe_window().unwrap()[0].text.as_bytes(), [b' ', letter]);
    }
    assert_eq!(model.state().cross_pages, 8 * 94);
}
