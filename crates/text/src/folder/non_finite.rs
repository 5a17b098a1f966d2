//! Makes JSON of the infinities and NaNs that Python's `json` module writes, as in Nemotron-H's `config.json`.

/// Respells each bare `Infinity`, `-Infinity` and `NaN` as `transformers` 5 does, such as `{"__float__": "Infinity"}`.
pub fn tag_non_finite(json: &str) -> String {
    let mut tagged = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find(['"', '-', 'I', 'N']) {
        tagged += &rest[..start];
        rest = &rest[start..];
        if let Some(word) = ["Infinity", "-Infinity", "NaN"].into_iter().find(|word| rest.starts_with(word)) {
            tagged += &format!(r#"{{"__float__": "{word}"}}"#);
            rest = &rest[word.len()..];
        } else {
            let len = if rest.starts_with('"') { string_len(rest) } else { 1 };
            tagged += &rest[..len];
            rest = &rest[len..];
        }
    }
    tagged + rest
}

/// The bytes of the string that `json` starts with, up to its closing quote or else to the end.
fn string_len(json: &str) -> usize {
    let mut is_escaped = false;
    for (index, byte) in json.bytes().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::tag_non_finite;

    #[test]
    fn words_are_tagged_only_outside_strings() {
        let tagged = tag_non_finite(r#"["é\"NaN\\", -1, -Infinity, NaN, "Infinity"#);
        assert_eq!(tagged, r#"["é\"NaN\\", -1, {"__float__": "-Infinity"}, {"__float__": "NaN"}, "Infinity"#);
    }
}
