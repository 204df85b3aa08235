//! What the models' tests share: backends, and the reference values that the scripts in tests/reference make.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};

use antiphon_actors::{Budget, ComputeDevice, SPEECH_RATE};
use antiphon_config::Config;
use antiphon_kernels::cpu::{Cpu, Options};
use antiphon_kernels::cuda::{self, Card, Cuda};
use antiphon_kernels::{Periodic, Precision};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::loading::pretrained::Pretrained;
use crate::loading::seeded;
use crate::loading::source::Source;

pub fn cpu(precision: Precision) -> Rc<Cpu> {
    Rc::new(Cpu::new(Options::new(precision)).unwrap())
}

/// The first card, which is the emulator's under [`is_emulated`].
pub fn gpu(precision: Precision, prefer_cublas: bool) -> Rc<Cuda> {
    let kernel_cache = std::env::var_os("ANTIPHON_KERNEL_CACHE").map(PathBuf::from);
    let options = cuda::Options { precision, prefer_cublas, kernel_cache, kernel_sources: None };
    Rc::new(Cuda::open(Card::find(0).unwrap(), &options).unwrap())
}

/// Whether this process has the GPU emulator's libraries. If not, the current test has now passed in one that does.
pub fn is_emulated() -> bool {
    const MARK: &str = "ANTIPHON_TEST_IS_EMULATED";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/emulator/run"));
    command.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
    false
}

/// The same on every machine.
pub fn two_cores() -> Budget {
    Budget::new(ComputeDevice::Cpu { threads: 2 }, 2)
}

/// Pads to buckets with NaN and checks replays, as a device with graphs would need.
pub fn padded_cpu(precision: Precision) -> Rc<Cpu> {
    Rc::new(Cpu::new(Options { padded: true, ..Options::new(precision) }).unwrap())
}

/// The `tiny` profile, for one test at a time: each uses every core, and the first may have to download.
pub fn tiny() -> (Config, MutexGuard<'static, ()>) {
    static LOCK: Mutex<()> = Mutex::new(());
    (Config::layered("tiny", "").unwrap(), LOCK.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn reference_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference").join(name)
}

/// "What is the capital of France?", at 16 kHz.
pub fn question() -> Vec<f32> {
    antiphon_audio::decode(std::fs::read(reference_path("question.wav")).unwrap(), SPEECH_RATE, 30).unwrap()
}

pub fn reference<T: DeserializeOwned>(name: &str) -> T {
    crate::loading::source::read_json(&reference_path(name)).unwrap()
}

/// A folder's configs, with the seeded weights that the scripts in tests/reference use.
pub fn seeded_model(folder: &Path) -> Pretrained {
    Pretrained::new("seeded", Source::Random(Source::Folder(folder.into()).into(), seeded::tensor))
}

/// A folder of a published model's configs and tensor lists.
pub fn published(model: &str) -> PathBuf {
    Path::new(&std::env::var_os("QWEN3_CHECKPOINTS").unwrap()).join(model)
}

thread_local! {
    static REQUESTED: RefCell<BTreeSet<String>> = RefCell::default();
}

/// A folder's configs with weights of zero. The name and shape of each tensor that is requested are recorded.
pub fn recording_tensors(folder: &Path) -> Pretrained {
    fn record(name: &str, shape: &[usize]) -> Periodic {
        let shape: Vec<_> = shape.iter().map(usize::to_string).collect();
        REQUESTED.with_borrow_mut(|requested| requested.insert(format!("{name}\t{}", shape.join(","))));
        Periodic { table: &[0.0; 1024], start: 0, centre: 0.0, spread: 0.0 }
    }
    Pretrained::new("recording", Source::Random(Source::Folder(folder.into()).into(), record))
}

/// Checks that the requested tensors are exactly those that each folder's tensors.tsv lists, less the unneeded
/// ones, and returns their number.
pub fn assert_requested_exactly(folders: &[PathBuf], is_unneeded: fn(&str) -> bool) -> usize {
    let read = |folder: &PathBuf| std::fs::read_to_string(folder.join("tensors.tsv")).unwrap();
    let lists: Vec<_> = folders.iter().map(read).collect();
    let lines = lists.iter().flat_map(|list| list.lines().skip(1));
    let needed = lines.filter(|line| !is_unneeded(line.split('\t').next().unwrap()));
    let (listed, requested) =
        (needed.map(|line| line.rsplit_once('\t').unwrap().0.into()).collect(), REQUESTED.take());
    assert_eq!(requested.symmetric_difference(&listed).take(10).collect::<Vec<_>>(), [""; 0]);
    requested.len()
}

/// A sample of one row of reference logits, starting with the highest.
#[derive(Deserialize)]
pub struct Logits {
    pub tokens: Vec<usize>,
    values: Vec<f32>,
}

impl Logits {
    #[track_caller]
    pub fn assert_matches(&self, actual: &[f32], tolerance: f32) {
        let apart = self.furthest_from(actual);
        assert!(apart <= tolerance, "the logits are {apart} apart");
    }

    pub fn furthest_from(&self, actual: &[f32]) -> f32 {
        assert!(self.tokens.len() >= 8);
        let apart =
            self.tokens.iter().zip(&self.values).map(|(&token, expected)| (actual[token] - expected).abs());
        apart.max_by(f32::total_cmp).unwrap()
    }
}
