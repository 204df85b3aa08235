//! Each call's share of the device, by fair queuing.
//!
//! A step's time is added to the debt of the call that it was run for. Debts are paid off at the rate that each call
//! would get if the device were divided evenly among the calls in debt and one more, which stands for whoever speaks
//! next, and at half that rate by a call that is still asking for more. So a call that comes and goes, as a
//! conversation does, is soon clear, and one that never lets up is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::Failure;
use crate::turn::on_host;

/// The debt beyond which a call is over its share. It is several turns' worth on a small CPU.
const BURST: Duration = Duration::from_secs(2);
/// Bounds how long a call is held back once it has let up.
pub(crate) const LARGEST_DEBT: Duration = Duration::from_secs(5);
/// A call has let up once it has led no step for this long.
const LULL: Duration = Duration::from_secs(1);

/// One call's. Its debt changes only on the stages' thread and between their plans, so a sort by rank is consistent.
#[derive(Clone, Debug)]
pub(crate) struct Account(Arc<Balance>);

#[derive(Debug)]
struct Balance {
    debt_micros: AtomicU64,
    host: Arc<Semaphore>,
}

impl Default for Account {
    fn default() -> Self {
        Self(Arc::new(Balance { debt_micros: AtomicU64::new(0), host: Arc::new(Semaphore::new(1)) }))
    }
}

impl Account {
    pub fn debt(&self) -> Duration {
        Duration::from_micros(self.0.debt_micros.load(Relaxed))
    }

    pub fn is_over_share(&self) -> bool {
        self.debt() > BURST
    }

    fn set_debt(&self, debt: Duration) {
        self.0.debt_micros.store(debt.min(LARGEST_DEBT).as_micros() as u64, Relaxed);
    }

    /// As [`on_host`], but one job at a time for this call. A job that is dropped while it waits never runs.
    pub async fn on_host<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let permit = Arc::clone(&self.0.host).acquire_owned().await;
        on_host(move || {
            let _permit = permit;
            work()
        })
        .await
    }
}

/// The accounts that are in debt.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Each with the time of its last step.
    debtors: Vec<(Account, Instant)>,
    settled: Option<Instant>,
}

impl Ledger {
    /// Takes a step that has just ended.
    pub fn charge(&mut self, payer: Option<&Account>, took: Duration, now: Instant) {
        let elapsed = self.settled.replace(now).map_or(Duration::ZERO, |settled| now - settled);
        let repaid = elapsed / (self.debtors.len() as u32 + 1);
        self.debtors.retain(|(debtor, last_step)| {
            debtor.set_debt(debtor.debt().saturating_sub(if now - *last_step < LULL {
                repaid / 2
            } else {
                repaid
            }));
            let has_hung_up = Arc::strong_count(&debtor.0) == 1;
            !has_hung_up && !debtor.debt().is_zero()
        });
        if let Some(payer) = payer {
            self.debtors.retain(|(debtor, _)| !Arc::ptr_eq(&debtor.0, &payer.0));
            self.debtors.push((payer.clone(), now));
            payer.set_debt(payer.debt() + took);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Who is over their share after a minute of 50 ms steps, when each call leads those that `leader` gives it.
    fn over_share(calls: usize, leader: impl Fn(usize) -> Option<usize>) -> Vec<bool> {
        let (mut ledger, start, step) = (Ledger::default(), Instant::now(), Duration::from_millis(50));
        let accounts: Vec<_> = (0..calls).map(|_| Account::default()).collect();
        for number in 0..1200 {
            ledger.charge(leader(number).map(|call| &accounts[call]), step, start + step * number as u32);
        }
        accounts.iter().map(Account::is_over_share).collect()
    }

    #[test]
    fn only_calls_that_never_let_up_go_over_their_share() {
        // Ten calls that each take half a second in every six.
        assert_eq!(over_share(10, |step| Some(step / 10 % 12).filter(|&call| call < 10)), [false; 10]);
        // One such call, beside one and then three that take all the rest.
        let beside =
            |greedy: usize| move |step: usize| Some(if step % 120 < 10 { 0 } else { 1 + step % greedy });
        assert_eq!(over_share(2, beside(1)), [false, true]);
        assert_eq!(over_share(4, beside(3)), [false, true, true, true]);
        // A call that has let up for the last ten seconds.
        assert_eq!(over_share(1, |step| (step < 1000).then_some(0)), [false]);
    }
}
