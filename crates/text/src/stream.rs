//! Turns the bytes of successive tokens into text without splitting a character.

/// Decodes UTF-8 that arrives in pieces. Invalid bytes become U+FFFD.
#[derive(Clone, Debug, Default)]
pub struct TextStream {
    pending: Vec<u8>,
}

impl TextStream {
    /// Returns the text that `bytes` completes, and holds back an unfinished last character.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend_from_slice(bytes);
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let ready = self.pending.len() - if unfinished { tail.len() } else { 0 };
        self.take(ready)
    }

    /// Ends the stream: a character left unfinished becomes U+FFFD.
    pub fn finish(&mut self) -> String {
        self.take(self.pending.len())
    }

    fn take(&mut self, count: usize) -> String {
        String::from_utf8_lossy(self.pending.drain(..count).as_slice()).into_owned()
    }
}
