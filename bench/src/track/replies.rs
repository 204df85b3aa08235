//! Turns a track's packets and `output_audio_buffer` events into the events of a WebSocket's replies.

use std::time::Instant;

use antiphon_audio::to_pcm16;
use antiphon_pcm::{Resampler, WIRE_RATE};
use antiphon_rtp::{Codec, Packet, Receiver};
use anyhow::Result;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub struct Replies {
    receiver: Receiver,
    resampler: Resampler,
    /// What stands for each frame, if none is decoded.
    silence: Option<Value>,
    is_playing: bool,
    /// The latest packet between replies, which is a reply's first if `started` comes next. No others are decoded.
    latest: Option<Packet>,
    /// A `response.done` is held until its audio is over, since a WebSocket's follows all its audio.
    held: Option<Value>,
    /// The `stopped` or `cleared` of the latest response to have either.
    ending: Value,
}

impl Replies {
    pub fn new(codec: Codec, decodes: bool) -> Result<Self> {
        let (receiver, resampler) = (Receiver::new(codec)?, Resampler::new(codec.decoder_rate(), WIRE_RATE)?);
        let silence = (!decodes).then(|| delta(&[0.0; WIRE_RATE as usize / 50]));
        Ok(Self {
            receiver,
            resampler,
            silence,
            is_playing: false,
            latest: None,
            held: None,
            ending: Value::Null,
        })
    }

    pub fn hear_audio(&mut self, packet: Packet) -> Vec<Value> {
        if !self.is_playing {
            self.latest = Some(packet);
            return Vec::new();
        }
        if let Some(silence) = &self.silence {
            return vec![silence.clone()];
        }
        let (mut samples, now) = (Vec::new(), Instant::now());
        self.receiver.push(packet, now);
        self.receiver.pull(now, &mut samples);
        vec![delta(&self.resampler.push(&samples))]
    }

    pub fn hear_event(&mut self, event: Value) -> Vec<Value> {
        match event["type"].as_str().unwrap_or_default() {
            "output_audio_buffer.started" => {
                self.is_playing = true;
                self.receiver.restart();
                return self.latest.take().map(|packet| self.hear_audio(packet)).unwrap_or_default();
            }
            "output_audio_buffer.stopped" | "output_audio_buffer.cleared" => {
                (self.is_playing, self.ending) = (false, event)
            }
            "response.done" if is_spoken(&event["response"]) => {
                return self.held.replace(event).into_iter().chain(self.release()).collect();
            }
            _ => return vec![event],
        }
        self.release().into_iter().collect()
    }

    /// A stall is silence on the track, so only the server can tell of it.
    fn release(&mut self) -> Option<Value> {
        let mut done = self.held.take_if(|done| done["response"]["id"] == self.ending["response_id"])?;
        done["stalled_ms"] = self.ending["stalled_ms"].clone();
        Some(done)
    }
}

fn delta(samples: &[f32]) -> Value {
    json!({"type": "response.output_audio.delta", "delta": STANDARD.encode(to_pcm16(samples))})
}

/// Whether it has audio that will be played to its end, unless something stops it.
fn is_spoken(response: &Value) -> bool {
    let transcript = response["output"][0]["content"][0]["transcript"].as_str().unwrap_or_default();
    !transcript.trim().is_empty() && response["status"] != "cancelled" && response["status"] != "failed"
}
