//! Counts every request that goes to the provider towards the job's spending and its limit.

use std::sync::{Mutex, OnceLock, PoisonError};

use drydock_core::{Cause, Failure, Ledger, Price, Usage};

use crate::answer::Answer;
use crate::budget::Budget;
use crate::request::Request;

pub struct Billing {
    price: Option<Price>,
    budget: Budget,
    pub ledger: OnceLock<Ledger>,
    /// What the latest call cost.
    latest_usd: Mutex<f64>,
    write_error: OnceLock<Failure>,
}

/// What a request was expected to cost when it was sent. If this is dropped, the estimate stands.
pub struct Estimate<'a> {
    billing: &'a Billing,
    usd: f64,
}

impl Billing {
    pub fn new(price: Option<Price>, budget: Budget) -> Self {
        Self {
            price,
            budget,
            ledger: OnceLock::new(),
            latest_usd: Mutex::default(),
            write_error: OnceLock::new(),
        }
    }

    /// Writes down an estimate for a request that is about to be sent. It stands if drydock is
    /// killed before the reply: the cost of the request's size, or of the latest call if more.
    pub fn open(&self, request: &Request) -> Estimate<'_> {
        let input = Answer::default().usage(request.body.len()).priced(self.price);
        let latest_usd = *self.latest_usd.lock().unwrap_or_else(PoisonError::into_inner);
        let usd = input.cost_usd.unwrap_or(0.0).max(latest_usd);
        self.write(|ledger| ledger.add_estimate(usd));
        Estimate { billing: self, usd }
    }

    /// Fails once any spending could not be written, since the limit would then not hold.
    pub fn check_ledger(&self) -> Result<(), Failure> {
        self.write_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails unless a request that has no reservation of its own, such as a retry, may be sent.
    pub fn check_limit(&self) -> Result<(), Failure> {
        if self.budget.is_spent() { Err(job_limit_reached(&self.budget)) } else { Ok(()) }
    }

    fn write(&self, write: impl FnOnce(&Ledger) -> std::io::Result<()>) {
        if let Some(Err(error)) = self.ledger.get().map(write) {
            let message = format!("the job's spending cannot be recorded: {error}");
            _ = self.write_error.set(Cause::JobBudget.because(message));
        }
    }
}

/// The failure of a job that has spent its `budget`.
pub fn job_limit_reached(budget: &Budget) -> Failure {
    Cause::JobBudget.because(format!(
        "the job has reached its cost limit of ${}; raise it with `drydock resume --job-cost-limit`",
        budget.limit()
    ))
}

impl Estimate<'_> {
    /// Replaces the estimate with what the request used, and returns that with its cost.
    pub fn settle(mut self, usage: Usage, is_estimated: bool) -> Usage {
        let billing = self.billing;
        let usage = usage.priced(billing.price);
        // A call that broke off may have gone on at the provider, so the higher estimate stands.
        let usd = usage.cost_usd.unwrap_or(0.0).max(if is_estimated { self.usd } else { 0.0 });
        let estimate = std::mem::replace(&mut self.usd, usd);
        let add = if is_estimated { Ledger::add_estimate } else { Ledger::add_billed };
        billing.write(|ledger| add(ledger, usd).and_then(|()| ledger.add_estimate(-estimate)));
        if usd > 0.0 && !is_estimated {
            *billing.latest_usd.lock().unwrap_or_else(PoisonError::into_inner) = usd;
        }
        usage
    }
}

impl Drop for Estimate<'_> {
    fn drop(&mut self) {
        self.billing.budget.charge(self.usd);
    }
}
