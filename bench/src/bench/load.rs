//! Load on one REST route: a fixed number of requests in flight, or Poisson arrivals.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rand::Rng;
use rand_distr::Exp1;
use tokio::time::{Instant, sleep_until};

use super::options::Options;
use super::questions::{self, Question, WRITTEN};
use super::report::{Level, Request, Requests, ms};
use super::routes::{Answer, Route, Upload};
use super::run::Run;

const FEWEST_REQUESTS: u32 = 16;
const REQUESTS_PER_LANE: u32 = 4;
/// So that a route which fails at once is not asked in a tight loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Load {
    route: Route,
    level: Level,
    /// Sent in turn.
    uploads: Rc<[Upload]>,
    upload_length: Option<Duration>,
}

impl Load {
    /// Every route, upload length and level that the options ask for.
    pub fn all(options: &Options, questions: &[Question]) -> Result<Vec<Self>> {
        let levels: Vec<_> = match &options.load.rate[..] {
            [] => options.load.concurrency.iter().copied().map(Level::Concurrency).collect(),
            rates => rates.iter().copied().map(Level::Rate).collect(),
        };
        let mut loads = Vec::new();
        for &route in &options.rest {
            let mut kinds = Vec::new();
            if !route.uploads() {
                kinds.push((None, Rc::from([])));
            } else if options.load.upload.is_empty() {
                kinds.push((None, questions.iter().map(Question::upload).collect::<Result<_>>()?));
            } else {
                for &length in &options.load.upload {
                    kinds.push((Some(length), Rc::from([questions::joined(questions, length)?])));
                }
            }
            for (upload_length, uploads) in kinds {
                loads.extend(levels.iter().map(|&level| Self {
                    route,
                    level,
                    uploads: Rc::clone(&uploads),
                    upload_length,
                }));
            }
        }
        Ok(loads)
    }

    pub fn empty_record(&self) -> Requests {
        Requests::new(self.route, self.level, self.upload_length.map(|length| length.as_secs_f64()))
    }

    async fn request(&self, run: &Run<'_>, number: usize) -> Result<Answer> {
        match self.route {
            // A prompt that no run has sent before, so that no cache answers it.
            Route::Chat => {
                let handle = rand::random_range(100_000..1_000_000);
                run.server.chat(&format!("Ticket {handle}. {}", WRITTEN[number % WRITTEN.len()])).await
            }
            Route::Speech => run.server.speak().await,
            Route::Transcriptions | Route::Translations => {
                let upload = run.server.deal(&self.uploads, number);
                run.server.transcribe(self.route, upload).await?;
                Ok(Answer { work: upload.seconds, ..Answer::default() })
            }
        }
    }
}

pub async fn apply(run: &Run<'_>, load: &Load) -> Requests {
    let (began, record, sent) = (Instant::now(), RefCell::new(load.empty_record()), Cell::new(0));
    let lanes = if let Level::Concurrency(lanes) = load.level { lanes } else { 0 };
    let quota = run.options.load.requests.unwrap_or(FEWEST_REQUESTS.max(lanes * REQUESTS_PER_LANE));
    // The number of a request that is due at a moment, if it is still wanted.
    let claim = |due: Instant| {
        let wanted = run.deadline().map_or(sent.get() < quota as usize, |deadline| due < deadline);
        wanted.then(|| sent.replace(sent.get() + 1))
    };
    // Timed from when it was due, so that a harness which falls behind flatters no server. Gives a time to stay away.
    let send = async |number: usize, due: Instant| match load.request(run, number).await {
        Ok(Answer { first_output, work, stalled }) => {
            run.progress.count("answers", 1);
            let (first_output_ms, total_ms) = (first_output.map(|first| ms(first - due)), ms(due.elapsed()));
            record.borrow_mut().answers.push(Request {
                at_s: run.seconds_at(due),
                first_output_ms,
                total_ms,
                work,
                stalled,
            });
            None
        }
        Err(error) => run.note(&mut record.borrow_mut().troubles, &error, due).or(Some(PAUSE_AFTER_ERROR)),
    };
    match load.level {
        Level::Concurrency(lanes) => {
            let lane = async |_| {
                while let Some(number) = claim(Instant::now()) {
                    if let Some(pause) = send(number, Instant::now()).await {
                        run.wait(pause).await;
                    }
                }
            };
            join_all((0..lanes).map(lane)).await;
        }
        Level::Rate(rate) => {
            let (mut random, mut due, mut in_flight) = (run.random(u32::MAX), began, FuturesUnordered::new());
            while let Some(number) = claim(due) {
                let finish_all = async { while in_flight.next().await.is_some() {} };
                tokio::time::timeout_at(due, finish_all).await.ok();
                sleep_until(due).await;
                in_flight.push(send(number, due));
                due += Duration::from_secs_f64(random.sample::<f64, _>(Exp1) / rate);
            }
            in_flight.count().await;
        }
    }
    record.into_inner().summed_up(began.elapsed())
}
