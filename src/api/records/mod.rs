//! Call records: for each call, a JSON Lines file of what happened, and if asked a stereo recording.
//!
//! One thread does all the writing, and no call waits for it. A disk that is full or slow costs records and nothing else.

mod line;
mod recording;
mod tap;
mod writer;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use antiphon_config::RecordsConfig;
use anyhow::{Context, Result};
use prometheus::IntCounter;

pub use self::line::Line;
use self::recording::Sound;
pub use self::tap::Tap;
use self::writer::{Job, Writer};

/// Of what waits for the disk. A record that would add to more is cut short there.
const MOST_WAITING_BYTES: usize = 64 << 20;

/// Which call a record is of.
pub struct Origin {
    pub id: String,
    pub transport: &'static str,
    /// A SIP call's `From` and `To`.
    pub parties: Option<[String; 2]>,
}

pub struct Records(Option<Arc<Queue>>);

struct Queue {
    jobs: Sender<(u64, Job)>,
    waiting_bytes: Arc<AtomicUsize>,
    opened: AtomicU64,
    has_audio: bool,
    lost: IntCounter,
}

impl Records {
    /// `lost` counts the files that could not be written whole.
    pub fn start(config: &RecordsConfig, lost: IntCounter) -> Result<Self> {
        let Some(folder) = config.folder.clone() else { return Ok(Self(None)) };
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make {} for records", folder.display()))?;
        let ((jobs, received), waiting_bytes) = (channel(), Arc::<AtomicUsize>::default());
        let (mut writer, waiting) =
            (Writer::new(folder, config.audio, lost.clone()), Arc::clone(&waiting_bytes));
        std::thread::Builder::new().name("records".into()).spawn(move || {
            for (record, job) in received {
                let bytes = Job::bytes(&job);
                writer.carry_out(record, job);
                waiting.fetch_sub(bytes, Ordering::AcqRel);
            }
        })?;
        let queue = Queue { jobs, waiting_bytes, opened: AtomicU64::new(0), has_audio: config.audio, lost };
        Ok(Self(Some(Arc::new(queue))))
    }

    pub fn is_written(&self) -> bool {
        self.0.as_ref().is_none_or(|queue| queue.waiting_bytes.load(Ordering::Acquire) == 0)
    }

    pub fn open(&self, Origin { id, transport, parties }: Origin) -> Record {
        let Some(queue) = self.0.clone() else { return Record(None) };
        let (number, began, now) =
            (queue.opened.fetch_add(1, Ordering::Relaxed), Instant::now(), jiff::Timestamp::now());
        let open = Open { queue, number, began, is_cut: Cell::new(false) };
        open.add(Job::Open { name: format!("{}-{id}", now.strftime("%Y%m%dT%H%M%SZ")), began });
        let (record, [from, to]) =
            (Record(Some(Rc::new(open))), parties.map_or([None, None], |both| both.map(Some)));
        record.write(Line::Call {
            version: line::VERSION,
            id,
            transport,
            started_at: format!("{now:.3}"),
            from,
            to,
        });
        record
    }
}

/// One call's record, or nothing if none are kept. Its files are closed when the last clone is dropped.
#[derive(Clone)]
pub struct Record(Option<Rc<Open>>);

struct Open {
    queue: Arc<Queue>,
    number: u64,
    began: Instant,
    is_cut: Cell<bool>,
}

impl Record {
    pub fn write(&self, line: Line) {
        self.0.iter().for_each(|open| open.add(Job::Line(line.to_json(open.began.elapsed()))));
    }

    fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    fn sound(&self, sound: impl FnOnce() -> Sound) {
        if let Some(open) = self.0.as_ref().filter(|open| open.queue.has_audio) {
            open.add(Job::Sound(sound(), Instant::now()));
        }
    }
}

impl Open {
    fn add(&self, job: Job) {
        if !self.is_cut.get() && self.queue.waiting_bytes.load(Ordering::Acquire) > MOST_WAITING_BYTES {
            tracing::warn!("a record is cut short, since the disk has fallen behind");
            self.queue.lost.inc();
            self.is_cut.set(true);
        }
        if !self.is_cut.get() {
            self.send(job);
        }
    }

    fn send(&self, job: Job) {
        self.queue.waiting_bytes.fetch_add(job.bytes(), Ordering::AcqRel);
        self.queue.jobs.send((self.number, job)).ok();
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.send(Job::Close(Instant::now()));
    }
}
