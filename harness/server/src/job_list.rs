//! The list of the folder's jobs. A job's line is read again only when its folder has changed.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use drydock_core::JobListing;
use serde_json::{Value, json};

use crate::catalog::has_just_changed;
use crate::error::ApiError;
use crate::folder::{Folder, JOB_FILES, Job, stamp};

/// Each job's line by its name, with the stamp of the files that it was read from.
#[derive(Default)]
pub struct JobList(Mutex<HashMap<String, (u64, Value)>>);

impl JobList {
    /// A line for each job, in no order. One that cannot be read has only a `name` and an `error`.
    pub fn read(&self, folder: &Folder) -> Vec<Value> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = std::mem::take(&mut *kept);
        let mut line_of = |name: &String| {
            let job = folder.job(name)?;
            let now = stamp(&job.path, &[&JOB_FILES[..], &[""]].concat());
            let is_lasting = !has_just_changed(&job.path);
            let mut line = match known.remove(name) {
                Some((then, line)) if then == now => line,
                _ => read_line(&job)?,
            };
            if is_lasting {
                kept.insert(name.clone(), (now, line.clone()));
            }
            // Only a job that is not complete can have work to do, and the question takes time.
            let is_running = line["complete"] != true && job.is_running();
            line["is_running"] = is_running.into();
            line["was_killed"] = (!is_running && !job.working_folders().is_empty()).into();
            Ok::<_, ApiError>(line)
        };
        let or_error =
            |name| line_of(name).unwrap_or_else(|it| json!({"name": name, "error": it.message}));
        folder.job_names().iter().map(or_error).collect()
    }
}

fn read_line(job: &Job) -> anyhow::Result<Value> {
    let mut listing = JobListing::read(&job.path)?;
    let progress = &mut listing.progress;
    // A challenge's summary is from the start of its batch.
    if listing.challenge.is_some() && !progress.complete {
        progress.trials_ended = job.ended_trials().count();
        progress.trials = progress.trials.max(progress.trials_ended);
    }
    Ok(serde_json::to_value(listing)?)
}
