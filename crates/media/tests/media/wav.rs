//! WAV files, as careless programs write them.

use std::io::Write;

use ingle_media::Audio;

use crate::{LENGTH, fidelity, from_file, from_pipe, sweep};

fn chunk(name: &[u8; 4], content: &[u8]) -> Vec<u8> {
    [name, &(content.len() as u32).to_le_bytes(), content].concat()
}

fn format(tag: u16, channels: u16, rate: u32, bytes: u16) -> Vec<u8> {
    let first = [tag, channels];
    let rates = [rate, rate * u32::from(channels * bytes)];
    let last = [channels * bytes, 8 * bytes];
    [first.map(u16::to_le_bytes).concat(), rates.map(u32::to_le_bytes).concat(), last.map(u16::to_le_bytes).concat()]
        .concat()
}

fn file(chunks: &[Vec<u8>]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE".to_vec(), chunks.concat()].concat())
}

/// The sweep in each channel.
fn data(tag: u16, channels: u16, rate: u32, bytes: u16) -> Vec<u8> {
    let encode = |sample: f64| match (tag, usize::from(bytes)) {
        (3, 4) => (sample as f32).to_le_bytes().to_vec(),
        (3, _) => sample.to_le_bytes().to_vec(),
        (_, 1) => vec![(sample * 128.0 + 128.5) as u8],
        (_, bytes) => ((sample * 2f64.powi(31)) as i32).to_le_bytes()[4 - bytes..].to_vec(),
    };
    let frames =
        (0..rate * 6 / 5).map(|index| encode(sweep(f64::from(index) / f64::from(rate))).repeat(channels.into()));
    chunk(b"data", &frames.flatten().collect::<Vec<_>>())
}

#[test]
fn every_width_rate_and_channel_count_gives_the_sound() {
    let cases =
        [(1, 1, 8000, 1), (1, 2, 44_100, 2), (1, 6, 48_000, 3), (1, 40, 4000, 4), (3, 1, 96_000, 4), (3, 2, 16_000, 8)];
    for (tag, channels, rate, bytes) in cases {
        let guid = [&[tag as u8, 0][..], b"\0\0\0\0\x10\0\x80\0\0\xAA\0\x38\x9B\x71"].concat();
        let extensible = [format(0xFFFE, channels, rate, bytes), vec![22, 0, 8 * bytes as u8, 0, 0, 0, 0, 0], guid];
        let data = data(tag, channels, rate, bytes);
        for format in [format(tag, channels, rate, bytes), extensible.concat()] {
            let samples = from_pipe(&file(&[chunk(b"fmt ", &format), data.clone()])).unwrap().samples;
            assert_eq!(samples.len(), LENGTH);
            assert!(fidelity(&samples) > if bytes == 1 { 40.0 } else { 80.0 }, "{bytes} bytes: {}", fidelity(&samples));
        }
    }
}

#[test]
fn wrong_sizes_and_odd_chunks_change_nothing() {
    let format = chunk(b"fmt ", &format(1, 1, 16_000, 2));
    let data = data(1, 1, 16_000, 2);
    let clean = file(&[format.clone(), data.clone()]);
    let sized = |riff: u32, data: u32| {
        [b"RIFF", &riff.to_le_bytes(), &clean[8..40], &data.to_le_bytes(), &clean[44..]].concat()
    };
    let odd = chunk(b"LIST", b"INFOx");
    let variants = [
        sized(u32::MAX, u32::MAX),
        sized(0x7FFF_F024, 0x7FFF_F000),
        sized(0x8000_0024, 0x8000_0000),
        sized(36, 0),
        sized(0, 0),
        sized(38_400, 38_400),
        // A recorder that crashed counted only so far.
        sized(16_420, 16_384),
        sized(1037, 1001),
        sized(38_236, 38_200),
        sized(38_436, 0),
        [&clean[..], b"ID3\x04\0\0\0\0\0\x40", &[0; 64]].concat(),
        [&clean[..], b"TAG", &[b'x'; 125]].concat(),
        [&clean[..], b"APETAGEX", &[1; 24]].concat(),
        [&clean[..], &[0], &chunk(b"id3 ", &[1; 40])].concat(),
        file(&[odd.clone(), vec![0], format.clone(), data.clone()]),
        file(&[format.clone(), odd.clone(), data.clone()]),
        file(&[format, data, odd]),
    ];
    let expected = from_file(&clean).unwrap();
    for (index, bytes) in variants.iter().enumerate() {
        assert!(from_file(bytes).unwrap() == expected && from_pipe(bytes).unwrap() == expected, "{index}");
    }
    let mut short = tempfile::tempfile().unwrap();
    short.write_all(&sized(16_420, 16_384)).unwrap();
    assert_eq!(Audio::from_file(short).unwrap().duration(), Some(1.2));
}

#[test]
fn a_header_that_makes_no_sense_is_refused() {
    let refusal = |format: Vec<u8>, data: &[u8]| {
        from_file(&file(&[chunk(b"fmt ", &format), chunk(b"data", data), chunk(b"LIST", b"INFO")]))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(refusal(format(1, 1, 16_000, 2), &[]), "it has a header, but no samples");
    assert_eq!(refusal(format(1, 0, 16_000, 2), &[0; 8]), "it is damaged: it has no channels");
    assert_eq!(refusal(format(1, 1, 7, 2), &[0; 8]), "its sample rate is 7 Hz, but must be from 1000 to 768000");
    assert_eq!(refusal(format(1, 1, 0, 2), &[0; 8]), "its sample rate is 0 Hz, but must be from 1000 to 768000");
}
