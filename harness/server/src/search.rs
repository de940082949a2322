//! Searches all of a job's trials, a part at a time.
//!
//! Each answer says where to go on. So the page shows matches as they come, and a search that it has
//! given up costs nothing more.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drydock_core::in_parallel;
use drydock_report::served::{self, Found, Scope};
use drydock_runner::read_exchanges;
use serde::{Deserialize, Serialize};

use crate::folder::Job;

/// About how long one part takes.
const PART_TIME: Duration = Duration::from_millis(400);
const BATCH_SIZE: usize = 64;

#[derive(Deserialize)]
pub struct Query {
    phrase: String,
    #[serde(default)]
    scope: Scope,
    /// Only the trials whose names sort after this are searched.
    #[serde(default)]
    after: String,
}

#[derive(Serialize)]
pub struct Part {
    /// By the trial's name.
    found: BTreeMap<String, Found>,
    /// How many trials this part has searched, and how many are left.
    searched: usize,
    left: usize,
    /// The next part's `after`, if there is one.
    next: Option<String>,
}

pub fn part(job: &Job, query: &Query) -> Part {
    let working = job.working_folders().into_iter().map(|(name, _)| name);
    let mut names =
        Vec::from_iter(job.ended_trials().chain(working).filter(|it| *it > query.after));
    names.sort_unstable();
    names.dedup();
    let search = |name: &String| {
        let folder = job.trial(name).ok()?.path;
        Some((name.clone(), served::search(&folder, &query.phrase, query.scope, read_exchanges)?))
    };
    let began = Instant::now();
    let mut found = BTreeMap::new();
    let mut searched = 0;
    for batch in names.chunks(BATCH_SIZE) {
        found.extend(in_parallel(batch, search).into_iter().flatten());
        searched += batch.len();
        if began.elapsed() > PART_TIME {
            break;
        }
    }
    let left = names.len() - searched;
    Part { found, searched, left, next: (left > 0).then(|| names[searched - 1].clone()) }
}
