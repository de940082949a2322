//! A limit on dollars or calls that holds under concurrent calls.
//!
//! A call's cost is known only when it ends, so each call first reserves what it may cost.
//!
//! - A call starts if the amounts spent and reserved add up to less than the limit.
//! - It waits if only the reservations of other calls are in its way.
//! - It is refused once the limit is spent.
//!
//! Spending therefore passes a limit by one call at most, as it would if calls came one at a time.

use tokio::sync::watch;

/// Sums of dollars gather rounding errors, but ten times 0.1 must count as reaching 1.
const ROUNDING: f64 = 1e-12;

/// An amount of dollars or of calls that may be spent. Clones share one account.
#[derive(Clone)]
pub struct Budget(watch::Sender<Account>);

#[derive(Default)]
struct Account {
    limit: f64,
    spent: f64,
    reservations: Vec<f64>,
    /// The most that one call has cost so far.
    highest_cost: f64,
    first_call_alone: bool,
}

impl Account {
    fn is_spent(&self) -> bool {
        self.spent + ROUNDING >= self.limit
    }

    /// Reserves for one call and returns the amount, unless there is no room.
    fn try_reserve(&mut self, estimate: f64) -> Option<f64> {
        let has_room = self.spent + self.reservations.iter().sum::<f64>() + ROUNDING < self.limit;
        if !has_room {
            return None;
        }
        let runs_alone = self.first_call_alone && self.highest_cost == 0.0 && estimate > 0.0;
        let amount = match (self.limit.is_finite(), runs_alone) {
            (false, _) => 0.0,
            (true, true) => self.limit,
            (true, false) => estimate.max(self.highest_cost).min(self.limit),
        };
        self.reservations.push(amount);
        Some(amount)
    }
}

impl Budget {
    /// A budget of which `spent` is gone already.
    pub fn new(limit: Option<f64>, spent: f64) -> Self {
        let limit = limit.unwrap_or(f64::INFINITY);
        Self(watch::Sender::new(Account { limit, spent, ..Account::default() }))
    }

    /// Under a limit, lets calls through one at a time until one has been billed. A provider may
    /// bill for more than a request shows, and only a real cost can correct the estimates.
    pub(crate) fn first_call_alone(self) -> Self {
        self.0.send_modify(|account| account.first_call_alone = account.limit.is_finite());
        self
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0.borrow().is_spent()
    }

    /// What has been spent so far.
    pub fn spent(&self) -> f64 {
        self.0.borrow().spent
    }

    /// Takes back what a try has cost that is not to count.
    pub fn refund(&self, cost: f64) {
        self.0.send_modify(|account| account.spent -= cost);
    }

    pub(crate) fn limit(&self) -> f64 {
        self.0.borrow().limit
    }

    /// Adds what a call has cost. Do this before its reservation is dropped.
    pub(crate) fn charge(&self, cost: f64) {
        self.0.send_modify(|account| {
            account.spent += cost;
            account.highest_cost = account.highest_cost.max(cost);
        });
    }

    /// Reserves `estimate`, or the highest cost of a call so far if that is more. Waits until there
    /// is room, and returns `None` if the limit is spent.
    pub(crate) async fn reserve(&self, estimate: f64) -> Option<Reservation> {
        let mut changes = self.0.subscribe();
        while !self.0.borrow().is_spent() {
            let mut reserved = None;
            // A new reservation unblocks no other call, so the closure reports no change.
            self.0.send_if_modified(|account| {
                reserved = account.try_reserve(estimate);
                false
            });
            if let Some(amount) = reserved {
                return Some(Reservation { budget: self.clone(), amount });
            }
            changes.changed().await.ok()?;
        }
        None
    }
}

/// What one call has reserved. Dropping it releases the amount.
pub struct Reservation {
    budget: Budget,
    amount: f64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.send_modify(|account| {
            if let Some(index) = account.reservations.iter().position(|it| *it == self.amount) {
                account.reservations.swap_remove(index);
            }
        });
    }
}
