//! Segments as SubRip and WebVTT.

use antiphon_actors::asr::Segment;

use super::cues::{Cue, cues};

pub fn srt(segments: &[Segment]) -> String {
    // SubRip has no escapes. Players take `<` and `{` for the start of styling, so they get look-alikes.
    let write = |(cue, number): (Cue, _)| {
        let text = cue.lines.join("\n").replace("-->", "→").replace('<', "‹").replace('{', "❴");
        format!("{number}\n{}\n{text}\n\n", times(&cue, ','))
    };
    cues(segments).into_iter().zip(1..).map(write).collect()
}

pub fn vtt(segments: &[Segment]) -> String {
    let write = |cue: Cue| {
        let text = cue.lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("{}\n{text}\n\n", times(&cue, '.'))
    };
    format!("WEBVTT\n\n{}", cues(segments).into_iter().map(write).collect::<String>())
}

/// Rounds down, but not for the error of a sum.
pub fn milliseconds(seconds: f64) -> u64 {
    (seconds * 1000.0 + 1e-6) as u64
}

fn times(cue: &Cue, point: char) -> String {
    let clock = |seconds: f64| {
        let ms = milliseconds(seconds);
        format!("{:02}:{:02}:{:02}{point}{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
    };
    format!("{} --> {}", clock(cue.seconds.start), clock(cue.seconds.end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::transcriptions::cues::tests::segment;

    #[test]
    fn cues_have_their_times_and_text_stays_text() {
        let segments = [segment(0.1 + 0.7..5.9999, " Hello."), segment(3598.5..3600.0, " <b>a\n\n--> b & c")];
        assert_eq!(
            srt(&segments),
            "1\n00:00:00,800 --> 00:00:05,999\nHello.\n\n2\n00:59:58,500 --> 01:00:00,000\n‹b>a → b & c\n\n"
        );
        assert_eq!(
            vtt(&segments),
            "WEBVTT\n\n00:00:00.800 --> 00:00:05.999\nHello.\n\n\
             00:59:58.500 --> 01:00:00.000\n&lt;b&gt;a --&gt; b &amp; c\n\n"
        );
        assert_eq!([srt(&[]), vtt(&[])], ["", "WEBVTT\n\n"]);
    }
}
