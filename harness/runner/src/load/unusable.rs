//! The one error that lists every task which cannot run here.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use drydock_core::text::count;
use drydock_inputs::dataset::exclusion_flags;
use drydock_inputs::task::Task;
use drydock_sandbox::{Engine, Features, gpus};

/// Some of a job's tasks cannot run here.
#[derive(Debug, Default, thiserror::Error)]
pub struct UnusableTasks {
    /// Why, by the task's name.
    reasons: BTreeMap<String, String>,
    /// How many tasks the job has.
    total: usize,
    /// What the other tasks need that the engine may turn out to lack, by the task's name.
    needs: BTreeMap<String, Needs>,
    /// Whether the request has a filter, with which the user can leave tasks out.
    can_exclude: bool,
}

#[derive(Debug)]
struct Needs {
    compose: bool,
    gpus: u32,
}

impl UnusableTasks {
    /// `usable` are the job's other tasks.
    pub fn new(reasons: BTreeMap<String, String>, usable: &[Task]) -> Self {
        let needs_of = |task: &Task| {
            let compose = task.environments().any(|it| it.compose.is_some());
            let gpus = task.environments().map(|it| it.gpus).max().unwrap_or(0);
            (compose || gpus > 0).then(|| (task.name.clone(), Needs { compose, gpus }))
        };
        let needs = usable.iter().filter_map(needs_of).collect();
        Self { total: reasons.len() + usable.len(), reasons, needs, can_exclude: false }
    }

    /// If `error` is of this type, has it end with the `-x` flags that leave its tasks out.
    pub fn with_flags(mut error: anyhow::Error) -> anyhow::Error {
        if let Some(unusable) = error.downcast_mut::<Self>() {
            unusable.can_exclude = true;
        }
        error
    }

    pub fn is_empty(&self) -> bool {
        self.reasons.is_empty()
    }

    /// Whether the engine could refuse more of the tasks.
    pub fn others_have_needs(&self) -> bool {
        !self.needs.is_empty()
    }

    /// Adds the tasks that need more than these `features`.
    pub fn add_unsupported(&mut self, features: Features) {
        let product = features.product;
        if !features.compose {
            self.add(|it| it.compose, &format!("Docker Compose is not supported on {product}"));
        }
        if !features.gpus {
            self.add(|it| it.gpus > 0, &format!("GPUs are not supported on {product}"));
        }
    }

    /// Adds the tasks that `engine` cannot run.
    pub async fn add_refused_by(&mut self, engine: &dyn Engine) -> anyhow::Result<()> {
        self.add_unsupported(engine.capabilities().features);
        let counts = BTreeSet::from_iter(self.needs.values().map(|it| it.gpus));
        for count in counts.into_iter().filter(|count| *count > 0) {
            if let Some(reason) = gpus::why_unavailable(engine, count).await? {
                self.add(|it| it.gpus >= count, &reason);
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, is_refused: impl Fn(&Needs) -> bool, reason: &str) {
        self.needs.retain(|name, needs| {
            if is_refused(needs) {
                self.reasons.insert(name.clone(), reason.to_owned());
            }
            !is_refused(needs)
        });
    }
}

impl fmt::Display for UnusableTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = BTreeMap::<_, Vec<&str>>::new();
        for (name, reason) in &self.reasons {
            names.entry(reason).or_default().push(name);
        }
        let mut groups = Vec::from_iter(names);
        groups.sort_by(|a, b| a.1.cmp(&b.1));

        write!(f, "{} of {} cannot run here:", self.reasons.len(), count(self.total, "task"))?;
        for (reason, names) in groups {
            write!(f, "\n  {}: {}", names.join(", "), reason.replace('\n', "\n    "))?;
        }
        let others = self.total - self.reasons.len();
        if self.can_exclude && others > 0 {
            let flags = exclusion_flags(self.reasons.keys().map(String::as_str));
            write!(f, "\nTo run the {}, add: {flags}", count(others, "other task"))?;
        }
        Ok(())
    }
}
