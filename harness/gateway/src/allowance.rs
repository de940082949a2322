//! A limit that holds under concurrent calls.
//!
//! What a call costs is known only when it ends, so it first sets aside what it may cost. A call
//! starts while what is spent and set aside is under the limit, waits while only the calls in
//! flight are in its way, and is refused once the limit is spent. A limit is therefore passed by
//! one call at most, as it would be if calls came one at a time.

use tokio::sync::watch;

/// Sums of dollars gather rounding errors: ten times 0.1 must count as reaching 1.
const ROUNDING: f64 = 1e-12;

/// So many dollars, or calls. Clones share one account.
#[derive(Clone)]
pub struct Allowance(watch::Sender<Account>);

struct Account {
    limit: f64,
    spent: f64,
    shares: Vec<f64>,
    dearest: f64,
    first_call_alone: bool,
}

impl Account {
    fn is_spent(&self) -> bool {
        self.spent + ROUNDING >= self.limit
    }

    fn has_room(&self) -> bool {
        self.spent + self.shares.iter().sum::<f64>() + ROUNDING < self.limit
    }

    fn share_for(&self, estimate: f64) -> f64 {
        let is_first = self.first_call_alone && self.dearest == 0.0 && estimate > 0.0;
        if is_first && self.limit.is_finite() { self.limit } else { estimate.max(self.dearest) }
    }
}

impl Allowance {
    pub fn new(limit: Option<f64>, spent: f64) -> Self {
        let limit = limit.unwrap_or(f64::INFINITY);
        let (shares, dearest, first_call_alone) = Default::default();
        Self(watch::Sender::new(Account { limit, spent, shares, dearest, first_call_alone }))
    }

    /// Lets calls through one at a time until one has been billed. A provider may bill for more
    /// than a request shows, and before that there is nothing to correct an estimate by.
    pub fn first_call_alone(self) -> Self {
        self.0.send_modify(|account| account.first_call_alone = true);
        self
    }

    pub fn limit(&self) -> f64 {
        self.0.borrow().limit
    }

    /// Sets aside `estimate`, or what the dearest call so far cost if that is more. `None` if the
    /// limit is spent.
    pub async fn reserve(&self, estimate: f64) -> Option<Share> {
        let mut changes = self.0.subscribe();
        loop {
            let (mut reserved, mut is_spent) = (None, false);
            // Taking a share unblocks nobody, so nobody is told.
            self.0.send_if_modified(|account| {
                is_spent = account.is_spent();
                reserved = account.has_room().then(|| account.share_for(estimate));
                account.shares.extend(reserved);
                false
            });
            match reserved {
                Some(amount) => return Some(Share { of: self.clone(), amount, spent: 0.0 }),
                None if is_spent => return None,
                None => changes.changed().await.ok()?,
            }
        }
    }
}

/// What one call has set aside. Dropping it gives that back.
pub struct Share {
    of: Allowance,
    amount: f64,
    spent: f64,
}

impl Share {
    /// Replaces what was set aside with what the call really took.
    pub fn settle(mut self, spent: f64) {
        self.spent = spent;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.0.send_modify(|account| {
            if let Some(index) = account.shares.iter().position(|share| *share == self.amount) {
                account.shares.swap_remove(index);
            }
            account.spent += self.spent;
            account.dearest = account.dearest.max(self.spent);
        });
    }
}
