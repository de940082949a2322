//! Waiting for room without deadlock.
//!
//! A trial needs its pods at the same time. If each of many trials held one pod of a full quota or
//! cluster, none would ever get its second. So trials ask in turn, one that stays half placed lets
//! go and asks again, and a trial that is under way comes before any that is not.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::sync::{Mutex, watch};

use crate::event::{Event, Events};

/// How long a trial may hold a pod while another of its pods has no room.
const HALF_PLACED: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Room {
    line: Mutex<()>,
    /// The pods of trials that are under way.
    under_way: Party,
    announced: AtomicBool,
}

/// Pods that are wanted together.
#[derive(Clone, Default)]
pub(super) struct Party(watch::Sender<Tally>);

#[derive(Default)]
struct Tally {
    /// How many are at each [`Stage`].
    counts: [u32; 3],
    /// Why one of them has no room.
    obstacle: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Asking,
    Created,
    Scheduled,
}

/// One pod's place in a party, until this is dropped.
pub(super) struct Seat {
    party: Party,
    stage: Stage,
}

impl Room {
    /// Runs `start`, which starts a trial's first pods, as often as it takes to place them all.
    pub(super) async fn together<F: Future>(
        &self,
        events: &Events,
        start: impl Fn(Party) -> F,
    ) -> F::Output {
        loop {
            let (turn, party) = (self.line.lock().await, Party::default());
            let oversee = async {
                let leave_line = async {
                    party.until(|tally| matches!(tally.counts, [0, a, b] if a + b > 0)).await;
                    drop(turn);
                };
                tokio::join!(leave_line, self.announce(&party, events));
                std::future::pending().await
            };
            tokio::select! {
                biased;
                started = start(party.clone()) => return started,
                () = party.stuck() => {}
                () = oversee => {}
            }
        }
    }

    /// A seat in `party`, or among the pods of trials that are under way.
    pub(super) fn seat(&self, party: Option<&Party>) -> Seat {
        let party = party.unwrap_or(&self.under_way).clone();
        party.0.send_modify(|tally| tally.counts[Stage::Asking as usize] += 1);
        Seat { party, stage: Stage::Asking }
    }

    /// Waits until no trial that is under way is asking for a pod.
    pub(super) async fn give_way(&self) {
        self.under_way.until(|tally| tally.counts[Stage::Asking as usize] == 0).await;
    }

    async fn announce(&self, party: &Party, events: &Events) {
        party.until(|tally| tally.obstacle.is_some()).await;
        if !self.announced.swap(true, Ordering::Relaxed) {
            let obstacle = party.0.borrow().obstacle.clone().unwrap_or_default();
            events.send(Event::Preparing(format!("waiting for room in the cluster: {obstacle}")));
        }
    }
}

impl Party {
    async fn stuck(&self) {
        let is_split = |tally: &Tally| tally.counts.iter().filter(|count| **count > 0).count() > 1;
        loop {
            self.until(is_split).await;
            if tokio::time::timeout(HALF_PLACED, self.until(|it| !is_split(it))).await.is_err() {
                return;
            }
        }
    }

    async fn until(&self, holds: impl Fn(&Tally) -> bool) {
        drop(self.0.subscribe().wait_for(holds).await);
    }
}

impl Seat {
    pub(super) fn reach(&mut self, stage: Stage) {
        let before = std::mem::replace(&mut self.stage, stage);
        self.party.0.send_modify(|tally| {
            tally.counts[before as usize] -= 1;
            tally.counts[stage as usize] += 1;
        });
    }

    pub(super) fn meet(&self, obstacle: &str) {
        self.party.0.send_modify(|tally| tally.obstacle = Some(obstacle.to_owned()));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.party.0.send_modify(|tally| tally.counts[self.stage as usize] -= 1);
    }
}
