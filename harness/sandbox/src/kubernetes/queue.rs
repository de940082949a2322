//! Orders the trials that wait for room in the cluster, so that they cannot deadlock.
//!
//! A trial needs its pods at the same time. If each of many trials held one pod in a full cluster,
//! none would ever get its second. This module calls a trial's pods its *first pod* and its *later
//! pods*, and prevents the deadlock with three rules:
//!
//! 1. A new trial asks for its first pod only while no later pod of any trial is waiting.
//! 2. A trial that stays half placed gives its pods up, and queues again.
//! 3. A trial that will need a pod at a later time first checks that there is room for it. So the
//!    newest trial can always go on.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use drydock_core::Events;
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::{sleep, timeout};

/// How long a trial that lacks room may head the queue, or hold one pod without the next.
const TURN: Duration = Duration::from_secs(30);
/// Once a later pod has waited this long, first pods that could take its room are withdrawn.
const YIELD_AFTER: Duration = Duration::from_secs(10);
/// How many trials may have a pod without a node. That is enough to make an autoscaler act.
const MAX_UNSCHEDULED: usize = 32;

/// The queue of one connection to a cluster.
pub struct PodQueue {
    /// The trial at the head of the queue holds this lock.
    head: Mutex<()>,
    unscheduled: Semaphore,
    /// How many later pods have no node yet.
    later_pods_waiting: watch::Sender<u32>,
    /// The kinds of obstacle that the user has been told about.
    announced: Mutex<HashSet<String>>,
}

/// The pods that one trial starts with. The first to ask is placed first.
pub type PodGroup = watch::Sender<GroupState>;

#[derive(Default)]
pub struct GroupState {
    members: u32,
    placed: u32,
    /// The first pod's manifest, once it has a node. That pod runs beside each later one.
    first_pod: Option<Value>,
    /// The first pod exists, and no node has room for it.
    is_unschedulable: bool,
    /// What the cluster last gave as the reason why a pod must wait.
    obstacle: Option<String>,
}

/// One pod's place in the queue.
pub struct Ticket<'a> {
    queue: &'a PodQueue,
    group: Option<&'a PodGroup>,
    is_first_pod: bool,
}

impl PodQueue {
    pub fn new() -> Self {
        Self {
            head: Mutex::default(),
            unscheduled: Semaphore::new(MAX_UNSCHEDULED),
            later_pods_waiting: watch::Sender::new(0),
            announced: Mutex::default(),
        }
    }

    /// Waits for a trial's turn to start its pods. Returns their group, and a future that completes
    /// if the trial should give them up.
    pub async fn begin_group(&self, events: &Events) -> (PodGroup, impl Future<Output = ()>) {
        let permit = self.unscheduled.acquire().await;
        let head = self.head.lock().await;
        let group = PodGroup::default();
        (group.clone(), async move {
            tokio::select! {
                biased;
                () = self.announce_obstacles(&group, events) => {}
                () = self.supervise(&group, head, permit) => {}
            }
        })
    }

    /// Lets the next trials in, by dropping `head` and `permit`, as the pods of `group` are placed.
    /// Completes only if `group` should give up.
    async fn supervise(&self, group: &PodGroup, head: impl Send, permit: impl Send) {
        let all_placed = |state: &GroupState| state.placed == state.members;
        // A group that is slow for any reason but a lack of room runs on to its own error.
        let turn_is_over = async {
            sleep(TURN).await;
            until(group, |state| state.obstacle.is_some()).await;
        };
        tokio::select! {
            biased;
            () = until(group, |state| all_placed(state) || state.is_unschedulable) => drop(head),
            () = turn_is_over => return,
        }
        tokio::select! {
            () = until(group, all_placed) => drop(permit),
            () = self.until_in_the_way(group) => return,
        }
        pending().await
    }

    /// Completes when a group that has left the head of the queue keeps other trials waiting.
    async fn until_in_the_way(&self, group: &PodGroup) {
        let later_pod_is_stuck = async {
            loop {
                until(&self.later_pods_waiting, |count| *count > 0).await;
                if timeout(YIELD_AFTER, self.until_no_later_pod_waits()).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            // The jitter keeps trials that were half placed together from giving up together.
            () = until(group, |state| state.placed > 0) => sleep(TURN + jitter()).await,
            () = later_pod_is_stuck => {}
        }
    }

    /// Queues a pod of `group`. With no group, it is a later pod of a trial that is under way.
    pub async fn enter<'a>(&'a self, group: Option<&'a PodGroup>) -> Ticket<'a> {
        let mut is_first_pod = false;
        if let Some(group) = group {
            group.send_modify(|state| {
                is_first_pod = state.members == 0;
                state.members += 1;
            });
            until(group, |state| is_first_pod || state.placed > 0).await;
        }
        self.later_pods_waiting.send_modify(|count| *count += u32::from(!is_first_pod));
        Ticket { queue: self, group, is_first_pod }
    }

    async fn until_no_later_pod_waits(&self) {
        until(&self.later_pods_waiting, |count| *count == 0).await;
    }

    /// Tells the user about each kind of obstacle once. It never completes.
    async fn announce_obstacles(&self, group: &PodGroup, events: &Events) {
        let mut state = group.subscribe();
        while state.changed().await.is_ok() {
            let Some(obstacle) = state.borrow().obstacle.clone() else { continue };
            let kind = obstacle.replace(|c: char| c.is_ascii_digit(), "");
            if self.announced.lock().await.insert(kind) {
                events.preparing(format!("waiting for room in the cluster: {obstacle}"));
            }
        }
    }
}

/// A random time of up to ten seconds.
fn jitter() -> Duration {
    Duration::from_millis(u64::from(uuid::Uuid::new_v4().as_bytes()[0]) * 40)
}

async fn until<T>(value: &watch::Sender<T>, condition: impl Fn(&T) -> bool) {
    // This fails only once the sender is gone, and the sender is borrowed.
    drop(value.subscribe().wait_for(condition).await);
}

impl Ticket<'_> {
    /// If this is a trial's first pod, waits until no later pod of any trial lacks room.
    pub async fn yield_to_later_pods(&self) {
        if self.is_first_pod {
            self.queue.until_no_later_pod_waits().await;
        }
    }

    pub fn mark_over_quota(&self, why: &str) {
        self.update_group(|state| state.obstacle = Some(why.to_owned()));
    }

    pub fn mark_unschedulable(&self, why: &str) {
        self.update_group(|state| {
            state.obstacle = Some(why.to_owned());
            state.is_unschedulable |= self.is_first_pod;
        });
    }

    pub fn mark_placed(self, manifest: Value) {
        self.update_group(|state| {
            state.placed += 1;
            state.first_pod.get_or_insert(manifest);
        });
    }

    /// The manifest of the pod that this one must run beside, if any.
    pub fn first_pod(&self) -> Option<Value> {
        self.group?.borrow().first_pod.clone()
    }

    fn update_group(&self, change: impl FnOnce(&mut GroupState)) {
        if let Some(group) = self.group {
            group.send_modify(change);
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.queue.later_pods_waiting.send_modify(|count| *count -= u32::from(!self.is_first_pod));
    }
}
