//! Counts every request that goes to the provider towards the job's spending and its limit.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use drydock_core::{Cause, CostSource, Failure, SpendingLog, Usage};

use crate::answer::{Answer, Bill};
use crate::budget::Budget;
use crate::pricing::{GIVE_A_PRICE, Pricing};
use crate::request::Request;

pub struct Billing {
    pub pricing: Arc<Pricing>,
    /// A trial or the job has a cost limit.
    has_limit: bool,
    budget: Budget,
    folder: OnceLock<PathBuf>,
    /// It is opened once a cost is known, since a job with this log reports a cost.
    log: Mutex<Option<SpendingLog>>,
    /// The latest call whose usage the provider reported.
    latest: Mutex<Usage>,
    /// Why spending can no longer be counted.
    failure: OnceLock<Failure>,
}

/// What a request was expected to cost when it was sent. If this is dropped, the estimate stands.
pub struct Estimate<'a> {
    billing: &'a Billing,
    usd: f64,
}

impl Billing {
    pub fn new(pricing: Arc<Pricing>, has_limit: bool, budget: Budget) -> Self {
        Self {
            pricing,
            has_limit,
            budget,
            folder: OnceLock::new(),
            log: Mutex::default(),
            latest: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// Writes all spending from now on to the job's `folder`.
    pub fn record_in(&self, folder: &Path) -> std::io::Result<()> {
        let folder = self.folder.get_or_init(|| folder.to_owned());
        if self.pricing.expects_costs() {
            *lock(&self.log) = Some(SpendingLog::open(folder)?);
        }
        Ok(())
    }

    /// What `bill` costs. With no price, that goes by what the latest call cost for each token.
    fn estimate(&self, bill: &Bill) -> Usage {
        let usage = self.pricing.charge(bill, SystemTime::now());
        let latest = *lock(&self.latest);
        let (None, Some(latest_usd)) = (usage.cost_usd, latest.cost_usd) else { return usage };
        let tokens =
            |usage: Usage| (usage.input_tokens as f64 + usage.output_tokens as f64).max(1.0);
        let usd = (latest_usd / tokens(latest) * tokens(usage)).min(f64::MAX);
        Usage { cost_usd: Some(usd), cost_source: Some(CostSource::Provider), ..usage }
    }

    /// The most that `request` should cost. That is infinite while there is nothing to go by.
    pub fn worst_case(&self, request: &Request) -> f64 {
        self.estimate(&Bill::of(request.worst_case())).cost_usd.unwrap_or(f64::INFINITY)
    }

    /// Writes down an estimate for a request that is about to be sent. It stands if drydock is
    /// killed before the reply: the cost of the request's size, or of the latest call if more.
    pub fn open(&self, request: &Request) -> Estimate<'_> {
        if request.is_free() {
            return Estimate { billing: self, usd: 0.0 };
        }
        let input = self.estimate(&Answer::default().bill(request.body.len()));
        let usd = input.cost_usd.unwrap_or(0.0).max(lock(&self.latest).cost_usd.unwrap_or(0.0));
        if usd > 0.0 {
            self.write(|log| log.add_estimate(usd));
        }
        Estimate { billing: self, usd }
    }

    /// Fails once any spending could not be known or written, since a limit would then not hold.
    pub fn check_log(&self) -> Result<(), Failure> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails unless a request that has no reservation of its own, such as a retry, may be sent.
    pub fn check_limit(&self) -> Result<(), Failure> {
        if self.budget.is_spent() { Err(job_limit_reached(&self.budget)) } else { Ok(()) }
    }

    fn write(&self, write: impl FnOnce(&SpendingLog) -> std::io::Result<()>) {
        let Some(folder) = self.folder.get() else { return };
        let mut log = lock(&self.log);
        let opened = log.take().map_or_else(|| SpendingLog::open(folder), Ok);
        if let Err(error) = opened.and_then(|opened| write(log.insert(opened))) {
            self.fail(format!("the job's spending cannot be recorded: {error}"));
        }
    }

    fn fail(&self, message: String) {
        _ = self.failure.set(Cause::JobBudget.because(message));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The failure of a job that has spent its `budget`.
pub fn job_limit_reached(budget: &Budget) -> Failure {
    Cause::JobBudget.because(format!(
        "the job has reached its cost limit of ${}; raise it with `drydock resume --job-cost-limit`",
        budget.limit()
    ))
}

impl Estimate<'_> {
    /// Replaces the estimate with what the request used, and returns that with its cost. A request
    /// with no `bill` used nothing.
    pub fn settle(mut self, bill: Option<&Bill>, is_estimated: bool) -> Usage {
        let billing = self.billing;
        let usage = match bill {
            Some(bill) if is_estimated => billing.estimate(bill),
            Some(bill) => billing.pricing.charge(bill, SystemTime::now()),
            None => Usage::default(),
        };
        if bill.is_some_and(|bill| bill.is_whole) && usage.cost_usd.is_none() && billing.has_limit {
            billing.fail(format!(
                "the provider did not state what a call cost, so the cost limit cannot hold; {GIVE_A_PRICE}"
            ));
        }
        // A call that broke off may have gone on at the provider, so the higher estimate stands.
        let usd = usage.cost_usd.unwrap_or(0.0).max(if is_estimated { self.usd } else { 0.0 });
        let estimate = std::mem::replace(&mut self.usd, usd);
        if usage.cost_usd.is_some() || estimate > 0.0 {
            let add =
                if is_estimated { SpendingLog::add_estimate } else { SpendingLog::add_billed };
            billing.write(|log| add(log, usd).and_then(|()| log.add_estimate(-estimate)));
        }
        if usage.cost_usd.is_some() && !is_estimated {
            *lock(&billing.latest) = usage;
        }
        usage
    }
}

impl Drop for Estimate<'_> {
    fn drop(&mut self) {
        self.billing.budget.charge(self.usd);
    }
}
