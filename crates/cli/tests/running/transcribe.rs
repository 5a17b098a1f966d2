//! `ingle transcribe`, with a tiny Whisper that transcribes any sound as one text, from 0 to 2 s.

use std::fs;

use ingle_testkit::Tiny;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const SOUND: &[u8] = include_bytes!("../../../media/tests/fixtures/sweep/a-law.wav");

fn sandbox(text: &str) -> Sandbox {
    let sandbox = Sandbox::with(&Tiny::speech(text));
    // The header, with no sizes, and the samples twice.
    let start = SOUND.windows(4).position(|name| name == b"data").unwrap() + 4;
    let sound = [&SOUND[..start], &[0xFF; 4], &SOUND[start + 4..].repeat(2)].concat();
    for name in ["a.wav", "été 2.mp3", "stdin"] {
        sandbox.write(name, &sound);
    }
    sandbox
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

#[test]
fn the_model_and_recordings_are_named_in_any_of_whisper_clis_ways() {
    let sandbox = sandbox(" Hey!");
    for names in
        ["tiny a.wav", "-m tiny.gguf -f a.wav", "a.wav -m tiny", "-f a.wav tiny", "tiny -f -", "tiny -", "tiny"]
    {
        let [stdout, stderr] = sandbox.exits(0, &format!("transcribe {names} -l en -bs 2 -lpt -9 -ng -fa -sow -p 1"));
        assert_eq!(stdout, "[00:00:00.000 --> 00:00:02.000]   Hey!\n", "{names}");
        assert!(stderr.starts_with("[2.4 s of english in ") && stderr.lines().count() == 1, "{stderr}");
    }
    assert_eq!(sandbox.exits(0, "transcribe tiny -f a.wav été␣2.mp3 -nt -np"), ["Hey!\nHey!\n", ""]);
}

#[test]
fn files_are_named_after_the_recording_and_no_text_breaks_them() {
    let sandbox = sandbox(" a\n<b->\"");
    sandbox.output("transcribe tiny a.wav été␣2.mp3 -of first -otxt -osrt -ovtt -ocsv -olrc -oj -on 4 -l en");
    let expected = [
        ("txt", "a <b->\"\n"),
        ("srt", "5\n00:00:00,000 --> 00:00:02,000\na <b->\"\n\n"),
        ("vtt", "WEBVTT\n\n00:00:00.000 --> 00:00:02.000\na &lt;b-&gt;\"\n\n"),
        ("csv", "start,end,text\n0,2000,\" a <b->\"\"\"\n"),
        ("lrc", "[00:00.00] a <b->\"\n"),
    ];
    for (extension, text) in expected {
        assert_eq!(read(&sandbox, &format!("first.{extension}")), text);
        assert_eq!(read(&sandbox, &format!("été 2.mp3.{extension}")), text);
    }
    let document: Value = serde_json::from_str(&read(&sandbox, "first.json")).unwrap();
    let timestamps = json!({"from": "00:00:00,000", "to": "00:00:02,000"});
    let segment = json!({"timestamps": timestamps, "offsets": {"from": 0, "to": 2000}, "text": " a\n<b->\""});
    assert_eq!((&document["transcription"], &document["result"]), (&json!([segment]), &json!({"language": "en"})));
    for stdout in ["a.wav -of -", "-"] {
        assert_eq!(sandbox.output(&format!("transcribe tiny {stdout} -ovtt")), expected[2].1);
    }
}

#[test]
fn names_pair_with_recordings_as_typed_and_no_transcript_replaces_another() {
    let sandbox = sandbox(" Hey!");
    sandbox.write("brief.wav", SOUND);
    for names in ["tiny a.wav -f brief.wav", "-f a.wav tiny brief.wav", "a.wav -m tiny -f brief.wav"] {
        sandbox.output(&format!("transcribe {names} -of long -of short -ocsv"));
        assert!(read(&sandbox, "long.csv").contains(",2000,") && read(&sandbox, "short.csv").contains(",1200,"));
    }
    for names in ["brief.wav -of x -of x", "brief.wav -of x -of tiny/../x", "brief.wav -of brief.wav", "./a.wav"] {
        sandbox.is_misuse(&format!("transcribe tiny a.wav {names} -otxt"), "would both be");
    }
    assert_eq!(sandbox.output("transcribe tiny a.wav a.wav -of - -of - -otxt"), "Hey!\nHey!\n");
}

#[test]
fn a_bad_file_stops_no_other_and_leaves_its_old_transcript() {
    let sandbox = sandbox(" Hey!");
    sandbox.write("notes.wav", "Notes");
    sandbox.write("notes.wav.txt", "old");
    sandbox.write("empty.wav", "");
    sandbox.write("cut.wav", &SOUND[..SOUND.len() - 800]);
    let [stdout, stderr] =
        sandbox.exits(1, "transcribe tiny notes.wav empty.wav absent.wav tiny cut.wav a.wav -otxt -nt");
    assert_eq!(stdout, "Hey!\nHey!\n");
    let expected = ["notes.wav: it is text", "empty.wav: it is empty", "absent.wav: No such", "4 of the 6 files"];
    assert!(expected.iter().all(|words| stderr.contains(words)), "{stderr}");
    assert!(stderr.contains("warning: cut.wav: The recording is cut short or damaged: only 1.1 of 1.2 s"), "{stderr}");
    assert_eq!([read(&sandbox, "notes.wav.txt"), read(&sandbox, "a.wav.txt")], ["old", "Hey!\n"]);
    sandbox.refuses("transcribe tiny a.wav -osrt -of absent/a", &["absent/a.srt"]);
}

#[test]
fn bad_usage_is_refused_before_any_recording_is_transcribed() {
    let sandbox = sandbox(" Hey!");
    for (flags, words) in
        [("-l klingon", "de"), ("-of a -of b", "-of"), ("-of - -osrt -oj", "stdout"), ("-tp -1", "-1")]
    {
        sandbox.is_misuse(&format!("transcribe tiny a.wav {flags}"), words);
    }
    sandbox.is_misuse("transcribe a.wav", "a.wav is a recording. Name the model first");
}
