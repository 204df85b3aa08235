//! A call in progress: the paced media path between a leg and a session, and the events of both.
//!
//! Audio comes in through a jitter buffer as fast as it arrives, and goes out a frame at each tick. Only a client's
//! events are charged to its share, since the media's cost is set by the clock and not by the client.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::LazyLock;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes};
use antiphon_actors::InputShare;
use antiphon_protocol::{Dialect, Input, Output, ServerEvent, SessionObject};
use antiphon_rtp::{Encoder, FRAME, MAX_MESSAGE_BYTES, Receiver};
use tokio::time::{Instant, Interval, interval_at};

use super::leg::{Leg, LegEvent, LegState};
use super::registry::{Control, Entry};
use super::sideband::Sidebands;
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::api::realtime::lifecycle::{self, Opened, Session, Shutdown};
use crate::api::realtime::share::{charge_message, charged_to};
use crate::api::records::{Line, Origin, Record};
use crate::api::{Phase, State};
use crate::logging::TRAFFIC;

/// A track cannot be told to wait, so audio beyond this is dropped while the session is busy.
const MOST_WAITING_AUDIO: Duration = Duration::from_secs(10);
/// Nor can a data channel, so the call ends when this many bytes of its events wait.
const MOST_WAITING_BYTES: usize = 16 * MAX_MESSAGE_BYTES;
/// What a message counts as, at the least.
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// Why a call is over, for the log.
type Cause = &'static str;

pub struct MediaCall<L> {
    state: web::Data<State>,
    leg: L,
    entry: Entry,
    session: Session,
    share: InputShare,
    record: Record,
    sidebands: Sidebands,
    /// It is said once the leg is open.
    pub greeting: Option<String>,

    receiver: Receiver,
    /// The inputs that wait for the session.
    heard: Vec<f32>,
    messages: VecDeque<Bytes>,
    message_bytes: usize,
    /// It goes before those, so that a browser cannot shut out its own backend.
    from_sideband: Option<Bytes>,
    is_session_busy: bool,
    last_input: Instant,

    encoder: Encoder,
    ticks: Interval,
    frames: u32,
    leg_state: LegState,
    /// The session has ended, and its last audio is being played.
    is_playing_out: bool,
}

impl<L: Leg> MediaCall<L> {
    /// `parties` are a SIP call's `From` and `To`. A failure gives the leg back, so that it can say why.
    pub fn open(
        state: web::Data<State>,
        leg: L,
        entry: Entry,
        object: SessionObject,
        parties: Option<[String; 2]>,
    ) -> Result<(Self, Shutdown), (L, ApiError)> {
        let parts = || {
            let receiver = Receiver::new(leg.codec()).map_err(ApiError::internal)?;
            let encoder = Encoder::new(leg.codec()).map_err(ApiError::internal)?;
            let origin = Origin { id: entry.id.clone(), transport: L::TRANSPORT, parties };
            Ok((receiver, encoder, lifecycle::open(&state, object.on(Some(leg.track())), origin)?))
        };
        let (receiver, encoder, Opened { session, share, shutdown, record }) = match parts() {
            Ok(parts) => parts,
            Err(error) => return Err((leg, error)),
        };
        tracing::info!(target: TRAFFIC, call_id = entry.id, transport = L::TRANSPORT, "the call began");
        let call = Self {
            state,
            leg,
            entry,
            session,
            share,
            record,
            sidebands: Sidebands::default(),
            greeting: None,
            receiver,
            heard: Vec::new(),
            messages: VecDeque::new(),
            message_bytes: 0,
            from_sideband: None,
            is_session_busy: false,
            last_input: Instant::now(),
            encoder,
            ticks: frame_clock(),
            frames: 0,
            leg_state: LegState::Connecting,
            is_playing_out: false,
        };
        Ok((call, shutdown))
    }

    pub fn leg(&mut self) -> &mut L {
        &mut self.leg
    }

    /// `reservation` is kept until the caller has been told, so that a shutdown waits for that.
    pub async fn serve(mut self, shutdown: Shutdown, reservation: Reservation) {
        let began = Instant::now();
        let run = async {
            loop {
                if let Err(cause) = self.step().await {
                    return cause;
                }
                self.feed_session();
            }
        };
        let cause = tokio::select! {
            cause = run => cause,
            never = shutdown.follow() => match never {},
        };
        let Self { state, leg, entry, session, record, sidebands, .. } = self;
        state.metrics.count_media_call(L::TRANSPORT, cause);
        lifecycle::note_end(&record, cause, began);
        drop((entry, session, record, sidebands));
        leg.hang_up().await;
        drop(reservation);
    }

    async fn step(&mut self) -> Result<(), Cause> {
        tokio::select! {
            biased;
            Some(control) = self.entry.controls.recv() => self.obey(control),
            event = self.leg.next() => self.take_from_leg(event),
            due = self.ticks.tick() => self.tick(due),
            output = charged_to(&self.share, self.session.next()), if !self.is_playing_out => {
                self.take_from_session(output.map(|(output, _permit)| output))
            }
            Some(message) = self.entry.messages.recv(), if self.from_sideband.is_none() => {
                self.from_sideband = Some(message);
                Ok(())
            }
        }
    }

    fn obey(&mut self, control: Control) -> Result<(), Cause> {
        match control {
            Control::Join(reply) => _ = reply.send(self.sidebands.add(&self.session.created())),
            Control::Refer(target, reply) => self.leg.transfer(target, reply),
            Control::HangUp(reply) => {
                reply.send(Ok(())).ok();
                return Err("hangup");
            }
            Control::Accept(..) | Control::Reject(..) => control.refuse("the call has been answered"),
        }
        Ok(())
    }

    fn take_from_leg(&mut self, event: LegEvent) -> Result<(), Cause> {
        match event {
            LegEvent::Audio(packet) => {
                self.last_input = Instant::now();
                if self.has_room_for_audio() {
                    self.receiver.push(packet, self.last_input.into_std());
                    self.listen();
                }
            }
            LegEvent::Message(_) if self.message_bytes > MOST_WAITING_BYTES => {
                return Err(self.refuse(ApiError::too_large("the events that wait", MOST_WAITING_BYTES)));
            }
            LegEvent::Message(message) => {
                self.message_bytes += MESSAGE_OVERHEAD_BYTES + message.len();
                self.messages.push_back(message);
            }
            LegEvent::Key(key) => {
                self.record.write(Line::Key { key });
                self.announce(&ServerEvent::DtmfReceived {
                    event: key,
                    received_at: jiff::Timestamp::now().as_second(),
                });
            }
            LegEvent::Transferred(status) => {
                self.record.write(Line::Transfer { status });
                if status < 300 {
                    return Err("transferred");
                }
                let message = format!("the transfer ended with SIP status {status}, and the call goes on");
                self.refuse(ApiError::new(StatusCode::CONFLICT, "transfer_failed", message));
            }
            LegEvent::Ended(cause) => return Err(cause),
        }
        Ok(())
    }

    fn take_from_session(&mut self, output: Option<Output>) -> Result<(), Cause> {
        match output {
            Some(Output::Event(event)) => self.announce(&event),
            Some(Output::Ready) => self.is_session_busy = false,
            Some(Output::Audio(_)) => {}
            None => {
                let is_draining = matches!(*self.state.phase.borrow(), Phase::Draining);
                if !(is_draining && self.session.is_playing()) {
                    return Err(lifecycle::cause_of_end(&self.state));
                }
                self.is_playing_out = true;
            }
        }
        Ok(())
    }

    fn tick(&mut self, due: Instant) -> Result<(), Cause> {
        // After a stall of this thread, packets that seem lost are only waiting to be read.
        if due.elapsed() < FRAME && self.has_room_for_audio() {
            self.listen();
        }
        self.follow_leg();
        self.speak().map_err(|error| self.refuse(ApiError::internal(error)))?;
        (self.frames, self.is_playing_out) = (self.frames.wrapping_add(1), false);
        let idle = self.state.limits.idle();
        if self.last_input.elapsed() > idle && !self.session.is_responding() {
            return Err(self.refuse(ApiError::idle(idle)));
        }
        Ok(())
    }

    fn follow_leg(&mut self) {
        let (was, is) = (self.leg_state, self.leg.state());
        self.leg_state = is;
        if was != is && [was, is].contains(&LegState::OnHold) {
            self.record.write(Line::Hold { on: is == LegState::OnHold });
        }
        if let Some(text) = self.greeting.take_if(|_| is == LegState::Open) {
            self.session.push(Input::Say(text));
        }
    }

    fn speak(&mut self) -> Result<(), antiphon_rtp::CodecError> {
        let codec = self.leg.codec();
        match self.leg_state {
            LegState::Connecting => {}
            // The history must not have words that nobody heard.
            LegState::OnHold => self.session.clear_output(),
            LegState::Open => {
                if self.encoder.codec() != codec {
                    self.encoder = Encoder::new(codec)?;
                }
                self.encoder.set_fec(self.leg.needs_fec());
                let mut frame = vec![0.0; codec.frame_len()];
                self.session.play(&mut frame);
                self.leg.send_frame(self.frames, self.encoder.encode(&frame)?);
            }
        }
        Ok(())
    }

    fn listen(&mut self) {
        let concealed = self.receiver.pull(Instant::now().into_std(), &mut self.heard);
        self.state.metrics.concealed_frames.inc_by(concealed);
    }

    fn has_room_for_audio(&self) -> bool {
        MOST_WAITING_AUDIO.as_secs() * u64::from(self.leg.track().input_rate) > self.heard.len() as u64
    }

    fn next_message(&mut self) -> Option<Bytes> {
        self.from_sideband.take().or_else(|| {
            self.messages
                .pop_front()
                .inspect(|message| self.message_bytes -= MESSAGE_OVERHEAD_BYTES + message.len())
        })
    }

    /// Gives it all the audio and one message at a time, so that neither starves the other.
    fn feed_session(&mut self) {
        if self.is_session_busy {
            return;
        }
        if !self.heard.is_empty() {
            self.share.note_message(self.heard.len() > self.leg.track().input_rate as usize / 10);
            self.session.push(Input::Audio(take(&mut self.heard)));
            self.is_session_busy = true;
        }
        if self.share.paused_until().is_none()
            && let Some(message) = self.next_message()
        {
            self.last_input = Instant::now();
            charge_message(&self.share, &message, false);
            self.session.push(Input::Json(message));
            self.is_session_busy = true;
        }
    }

    fn announce(&mut self, event: &ServerEvent) {
        let Some(json) = Dialect::Ga.encode(event) else { return };
        self.leg.send_event(&json);
        self.sidebands.send(&json);
    }

    /// Tells the clients, and returns the error's code.
    fn refuse(&mut self, error: ApiError) -> Cause {
        self.state.metrics.count_refusal(&error);
        self.announce(&ServerEvent::from(&error.0));
        error.code()
    }
}

/// All calls tick together, so that their thread wakes once a frame for them, and interrupts a step on the CPU once.
fn frame_clock() -> Interval {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    interval_at(*EPOCH + FRAME.mul_f64(EPOCH.elapsed().div_duration_f64(FRAME).ceil()), FRAME)
}
