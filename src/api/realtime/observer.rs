//! A session's metrics, its lines in the traffic log, and its responses in its record.

use actix_web::web;
use antiphon_protocol::Error;
use antiphon_protocol::engine::Observer;
use antiphon_protocol::response::Response;

use crate::api::State;
use crate::api::records::{Line, Record};
use crate::logging::TRAFFIC;

pub struct Reporter {
    pub state: web::Data<State>,
    pub record: Record,
}

impl Observer for Reporter {
    fn event_refused(&self, error: &Error) {
        self.state.metrics.count_refusal(&error.clone().into());
    }

    fn turn_transcribed(&self, turn: &str, seconds: f64, failed: bool) {
        tracing::info!(target: TRAFFIC, turn, seconds, failed, "heard");
    }

    fn response_done(&self, response: &Response) {
        self.record.write(Line::of_response(response));
        let (turn, status) = (&response.id, <&str>::from(response.status));
        let timings = response.timings.unwrap_or_default();
        self.state.metrics.count_response(status, timings);
        let reason = response.status_details.as_ref().map(|details| details.cause.code());
        let first_audio_ms = timings.first_audio.map(|after| after.as_millis() as u64);
        let (input_tokens, output_tokens) =
            response.usage.map(|usage| (usage.input_tokens, usage.output_tokens)).unzip();
        tracing::info!(
            target: TRAFFIC, turn, status, reason, input_tokens, output_tokens, first_audio_ms, "replied"
        );
    }
}
