//! Child processes that cannot outlive the tests.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use tempfile::NamedTempFile;

/// A start may have to download the models.
pub const START_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// The binary, without the settings of whoever runs the tests.
pub fn antiphon(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_antiphon"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ANTIPHON_")) {
        command.env_remove(name);
    }
    command.args(arguments).env("ANTIPHON_PROFILE", "tiny").env("HF_HUB_DISABLE_TELEMETRY", "1");
    command.env("ANTIPHON_DEVICE", "cpu");
    command
}

pub fn serve(flags: &[&str]) -> Command {
    let mut command = antiphon(&["serve", "--profile", "tiny", "--host", "127.0.0.1", "--port", "0"]);
    command.args(flags);
    command
}

/// Starts at once. Its stages are left out by variables, so a flag can put one back.
pub fn serve_nothing(flags: &[&str]) -> Command {
    let mut command = serve(flags);
    command.envs(["ANTIPHON_ASR", "ANTIPHON_THINKER", "ANTIPHON_TALKER"].map(|stage| (stage, "none")));
    command.env("HF_HUB_OFFLINE", "1");
    command
}

/// The same command with a stand-in for a GPU, which needs g++.
pub fn emulated(command: &Command) -> Command {
    let mut wrapper =
        wrapped(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/emulator/run")), command);
    wrapper.env("ANTIPHON_DEVICE", "cuda");
    wrapper
}

/// `command` as the last arguments of `wrapper`, with its variables.
pub fn wrapped(mut wrapper: Command, command: &Command) -> Command {
    wrapper.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    wrapper
}

#[track_caller]
pub fn assert_fails_naming(command: &mut Command, culprit: &str) {
    let Finished { succeeded, stderr, .. } = run(command);
    let message = stderr.split_once("error: ").unwrap_or_default().1;
    assert!(!succeeded && message.contains(culprit) && !stderr.contains("panicked"), "{culprit}: {stderr}");
}

pub fn config_file(toml: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(".toml").unwrap();
    file.write_all(toml.as_bytes()).unwrap();
    file
}

#[derive(Debug)]
pub struct Finished {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command that should end by itself.
pub fn run(command: &mut Command) -> Finished {
    let (mut process, mut stderr) = (Process::spawn(command), String::new());
    while let Some(line) = process.log_line() {
        let serving = command.get_args().any(|argument| argument == "serve") && line.contains(" ready in ");
        assert!(!serving, "{command:?} is serving");
        stderr += &(line + "\n");
    }
    let stdout = process.stdout.iter().map(|line| line + "\n").collect();
    Finished { succeeded: process.child.wait().unwrap().success(), stdout, stderr }
}

pub struct Process {
    child: Child,
    /// Ends the child when its input closes, which covers the exits that run no destructor.
    watchdog: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let watchdog = Command::new("sh")
            .args(["-c", "read -r _; kill $0", &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .inspect_err(|_| _ = child.kill())
            .expect("these tests need sh");
        let (stdout, stderr) = (lines(child.stdout.take().unwrap()), lines(child.stderr.take().unwrap()));
        Self { child, watchdog, stdout, stderr }
    }

    /// The next line of the log, or nothing once the process has ended.
    pub fn log_line(&self) -> Option<String> {
        match self.stderr.recv_timeout(START_PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("the process hangs"),
            line => line.ok(),
        }
    }

    pub fn unread_log(&self) -> String {
        self.stderr.try_iter().map(|line| line + "\n").collect()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn terminate(&self) {
        assert!(
            Command::new("sh")
                .args(["-c", "kill -TERM $0", &self.child.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for it to end by itself.
    pub fn exit_code(&mut self) -> Option<i32> {
        while self.log_line().is_some() {}
        self.child.wait().unwrap().code()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for child in [&mut self.watchdog, &mut self.child] {
            child.kill().ok();
            child.wait().ok();
        }
    }
}

/// Drains a pipe on a thread, so that its writer never blocks.
fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line)).ok();
    });
    receiver
}
