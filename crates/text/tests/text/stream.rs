//! Streamed decoding.

use ingle_text::TextStream;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixture::seeded;

#[test]
fn only_an_unfinished_character_is_held_back() {
    let mut stream = TextStream::default();
    assert_eq!(stream.push(b"a\xE2\x82"), "a");
    assert_eq!(stream.push(b"\xAC\xFF"), "€\u{FFFD}");
    assert_eq!(stream.push(b"\xF0\x9F"), "");
    assert_eq!(stream.finish(), "\u{FFFD}");
    assert_eq!(stream.finish(), "");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_text_does_not_depend_on_where_the_bytes_are_cut(
        parts in vec(prop_oneof![".{0,4}".prop_map(String::into_bytes), vec(any::<u8>(), 0..4)], 0..12),
        size in 1..6usize,
    ) {
        let bytes = parts.concat();
        let mut stream = TextStream::default();
        let text: String = bytes.chunks(size).map(|chunk| stream.push(chunk)).collect();
        prop_assert_eq!(text + &stream.finish(), String::from_utf8_lossy(&bytes));
    }
}
