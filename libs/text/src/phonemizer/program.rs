//! Phonemes from an installed `espeak-ng`, run once for each clause.

use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

pub struct Program {
    executable: &'static str,
    voice: String,
}

impl Program {
    pub fn new(voice: &str) -> Self {
        Self { executable: "espeak-ng", voice: voice.to_owned() }
    }

    pub fn ipa(&self, clause: &str) -> Result<String> {
        let Self { executable, voice } = self;
        // Quiet, with UTF-8 input. SSML is text because `-m` is not given.
        let spawned = Command::new(executable)
            .args(["-q", "--ipa", "-b", "1", "--stdin", "-v", voice])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = match spawned {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "the voice {voice:?} needs the espeak-ng program on the PATH: install it with \
                 `apt install espeak-ng`, `dnf install espeak-ng` or `brew install espeak-ng`"
            ),
            other => other.context("cannot start espeak-ng")?,
        };
        // With `--stdin` it reads everything before it prints, so the pipes cannot deadlock.
        let sent = child.stdin.take().map(|mut stdin| writeln!(stdin, "{clause}")).transpose();
        let output = child.wait_with_output().context("cannot read from espeak-ng")?;
        // Its own complaint explains more than the broken pipe that follows from it.
        ensure!(
            output.status.success(),
            "espeak-ng failed for the voice {voice:?} ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
        sent.context("cannot write to espeak-ng")?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_is_reported_with_what_to_install() {
        let program = Program { executable: "espeak-ng-that-is-not-installed", ..Program::new("de") };
        assert!(program.ipa("Hallo").is_err_and(|error| error.to_string().contains("apt install espeak-ng")));
    }
}
