//! Writes timed text in the layouts of whisper.cpp's files. No text can break their structure.

use std::fmt::{self, Display};

/// A time from the start of a recording, to the millisecond. It shows as `00:01:02.345`, or with `{:#}` as SRT's
/// `00:01:02,345`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock(pub u64);

impl Clock {
    /// The time that is nearest to this many seconds.
    pub fn at(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as u64)
    }
}

impl Display for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.0 / 1000;
        let mark = if formatter.alternate() { ',' } else { '.' };
        write!(
            formatter,
            "{:02}:{:02}:{:02}{mark}{:03}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            self.0 % 1000
        )
    }
}

/// A layout for a transcript.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A line of text for each segment.
    Text,
    /// A line of text for each segment, after its times in brackets.
    Timed,
    /// SubRip.
    Srt,
    /// WebVTT.
    Vtt,
    /// Rows of start and end in milliseconds, and text.
    Csv,
    /// Lyrics.
    Lrc,
}

impl Layout {
    /// What a file starts with.
    pub fn header(self) -> &'static str {
        match self {
            Self::Vtt => "WEBVTT\n\n",
            Self::Csv => "start,end,text\n",
            _ => "",
        }
    }

    /// The text for one segment. Only SRT shows its `number`.
    pub fn entry(self, number: usize, start: f64, end: f64, text: &str) -> String {
        let start = Clock::at(start);
        let end = Clock::at(end);
        let text = text.replace(|symbol: char| symbol.is_control() || ['\u{2028}', '\u{2029}'].contains(&symbol), " ");
        let text = text.trim();
        match self {
            Self::Text => format!("{text}\n"),
            Self::Timed => format!("[{start} --> {end}]   {text}\n"),
            // SRT has no escapes, and players take any line with an arrow for the next cue's times.
            Self::Srt => format!("{number}\n{start:#} --> {end:#}\n{}\n\n", text.replace("-->", "-- >")),
            Self::Vtt => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                format!("{start} --> {end}\n{text}\n\n")
            }
            // The space keeps a spreadsheet from reading a formula, and a player from reading a second time.
            Self::Csv => format!("{},{},\" {}\"\n", start.0, end.0, text.replace('"', "\"\"")),
            Self::Lrc => {
                format!("[{:02}:{:02}.{:02}] {text}\n", start.0 / 60_000, start.0 / 1000 % 60, start.0 / 10 % 100)
            }
        }
    }
}

#[test]
fn text_stays_on_its_one_line_and_makes_no_markup() {
    let text = " a\r\n\n2\n--->\u{2028}<b>&\"\x1B ";
    let expected = [
        (Layout::Text, "a   2 ---> <b>&\"\n"),
        (Layout::Timed, "[00:01:00.000 --> 01:02:03.450]   a   2 ---> <b>&\"\n"),
        (Layout::Srt, "7\n00:01:00,000 --> 01:02:03,450\na   2 --- > <b>&\"\n\n"),
        (Layout::Vtt, "00:01:00.000 --> 01:02:03.450\na   2 ---&gt; &lt;b&gt;&amp;\"\n\n"),
        (Layout::Csv, "60000,3723450,\" a   2 ---> <b>&\"\"\"\n"),
        (Layout::Lrc, "[01:00.00] a   2 ---> <b>&\"\n"),
    ];
    for (layout, expected) in expected {
        assert_eq!(layout.entry(7, 59.9996, 3723.45, text), expected);
    }
}
