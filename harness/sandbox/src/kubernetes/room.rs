//! Waiting for room without deadlock.
//!
//! A trial needs its pods at the same time. If each of many trials held one pod of a full quota or
//! cluster, none would ever get its second. So a new trial asks for its first pod only while no
//! other trial lacks a further one, and one that stays half placed lets go and asks again. A trial
//! that will need a further pod later first proves that there is room for it, so the newest trial
//! can always go on.

use std::{
    collections::HashSet,
    future::pending,
    sync::{Mutex as SyncMutex, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{sleep, timeout},
};

use drydock_core::event::Events;

/// How long a trial that lacks room may head the line, or hold one pod without the next.
const TURN: Duration = Duration::from_secs(30);
/// Once a further pod has waited this long, first pods that could take its room are withdrawn.
const DEFERENCE: Duration = Duration::from_secs(10);
/// The first pods that may be without a node: enough for an autoscaler to go by.
const MAX_UNSCHEDULED: usize = 32;

pub(super) struct Room {
    line: Mutex<()>,
    unscheduled: Semaphore,
    /// How many pods that are not their trial's first have no node.
    needy: watch::Sender<u32>,
    announced: SyncMutex<HashSet<String>>,
}

/// The pods that a trial starts with. The first to ask is placed first.
#[derive(Clone, Default)]
pub(super) struct Party(watch::Sender<Tally>);

#[derive(Default)]
struct Tally {
    members: u32,
    placed: u32,
    /// The first pod exists, and no node has room for it.
    is_unschedulable: bool,
    obstacle: Option<String>,
}

/// One pod's wait for room.
pub(super) struct Seat<'a> {
    room: &'a Room,
    party: Option<&'a Party>,
    is_needy: bool,
}

impl Room {
    pub(super) fn new() -> Self {
        let (line, needy, announced) = Default::default();
        Self { line, unscheduled: Semaphore::new(MAX_UNSCHEDULED), needy, announced }
    }

    /// Waits for a turn to start a trial's first pods. The future completes if they should be given up.
    pub(super) async fn begin<'a>(
        &'a self,
        events: &'a Events,
    ) -> (Party, impl Future<Output = ()> + 'a) {
        let permit = self.unscheduled.acquire().await;
        let (turn, party) = (self.line.lock().await, Party::default());
        let all_placed = |tally: &Tally| tally.placed == tally.members;
        let own = party.clone();
        let give_up = async move {
            let oversee = async {
                // A party that is slow for any other reason goes on to its own error.
                let overdue = async {
                    sleep(TURN).await;
                    party.until(|tally| tally.obstacle.is_some()).await;
                };
                tokio::select! {
                    biased;
                    () = party.until(|tally| all_placed(tally) || tally.is_unschedulable) => {}
                    () = overdue => return None,
                }
                drop(turn);
                tokio::select! {
                    () = party.until(all_placed) => drop(permit),
                    () = self.give_up(&party) => return None,
                }
                pending::<Option<()>>().await
            };
            tokio::select! {
                            biased;
            () = self.announce(&party, events) => {}
             _ = oversee => {}
             }
        };
        (own, give_up)
    }

    /// Completes when a party that waits outside the line is in the way of others.
    async fn give_up(&self, party: &Party) {
        let in_the_way = async {
            loop {
                drop(self.needy.subscribe().wait_for(|needy| *needy > 0).await);
                if timeout(DEFERENCE, self.give_way()).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            // Trials that were half placed at one moment must not all let go at one moment.
            () = party.until(|tally| tally.placed > 0) => sleep(TURN + jitter()).await,
            () = in_the_way => {}
        }
    }

    /// Waits until a pod of `party`, or of a trial that is under way, may be asked for.
    pub(super) async fn seat<'a>(&'a self, party: Option<&'a Party>) -> Seat<'a> {
        let mut is_first = false;
        if let Some(party) = party {
            party.0.send_modify(|tally| {
                is_first = tally.members == 0;
                tally.members += 1;
            });
            party.until(|tally| is_first || tally.placed > 0).await;
        }
        self.needy.send_modify(|needy| *needy += u32::from(!is_first));
        Seat { room: self, party, is_needy: !is_first }
    }

    async fn give_way(&self) {
        drop(self.needy.subscribe().wait_for(|needy| *needy == 0).await);
    }

    /// Tells of each kind of obstacle once. It never completes.
    async fn announce(&self, party: &Party, events: &Events) {
        let mut tally = party.0.subscribe();
        while tally.changed().await.is_ok() {
            let Some(obstacle) = tally.borrow().obstacle.clone() else { continue };
            let kind = obstacle.replace(|c: char| c.is_ascii_digit(), "");
            if self.announced.lock().unwrap_or_else(PoisonError::into_inner).insert(kind) {
                events.preparing(format!("waiting for room in the cluster: {obstacle}"));
            }
        }
    }
}

/// Up to ten seconds.
fn jitter() -> Duration {
    Duration::from_millis(u64::from(uuid::Uuid::new_v4().as_bytes()[0]) * 40)
}

impl Party {
    async fn until(&self, holds: impl Fn(&Tally) -> bool) {
        drop(self.0.subscribe().wait_for(holds).await);
    }
}

impl Seat<'_> {
    /// Waits, if this is a trial's first pod, until no further pod of any trial lacks room.
    pub(super) async fn give_way(&self) {
        if !self.is_needy {
            self.room.give_way().await;
        }
    }

    pub(super) fn over_quota(&self, why: &str) {
        self.note(|tally| tally.obstacle = Some(why.to_owned()));
    }

    pub(super) fn unschedulable(&self, why: &str) {
        self.note(|tally| {
            tally.obstacle = Some(why.to_owned());
            tally.is_unschedulable |= !self.is_needy;
        });
    }

    pub(super) fn placed(self) {
        self.note(|tally| tally.placed += 1);
    }

    fn note(&self, change: impl FnOnce(&mut Tally)) {
        if let Some(party) = self.party {
            party.0.send_modify(change);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.room.needy.send_modify(|needy| *needy -= u32::from(self.is_needy));
    }
}
