//! Shows what is being measured: a live line on a terminal, and a line now and then in a log.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};

const REDRAW: Duration = Duration::from_millis(250);
const LOG_EVERY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Progress(RefCell<BTreeMap<&'static str, usize>>);

impl Progress {
    pub fn count(&self, what: &'static str, more: usize) {
        *self.0.borrow_mut().entry(what).or_default() += more;
    }

    /// Shows `title` and the counts for as long as `work` takes.
    pub async fn during<T>(&self, title: &str, work: impl Future<Output = T>) -> T {
        self.0.borrow_mut().clear();
        tokio::select! {
            result = work => result,
            never = self.show(title) => match never {},
        }
    }

    async fn show(&self, title: &str) -> Infallible {
        // It clears its line when it is dropped.
        let (spinner, began) = (ProgressBar::new_spinner(), Instant::now());
        loop {
            sleep(if spinner.is_hidden() { LOG_EVERY } else { REDRAW }).await;
            let counts: String =
                self.0.borrow().iter().rev().map(|(what, count)| format!(", {what} {count}")).collect();
            let line = format!("{title}: {} s{counts}", began.elapsed().as_secs());
            if spinner.is_hidden() {
                eprintln!("{line}");
            } else {
                spinner.set_message(line);
                spinner.tick();
            }
        }
    }
}
