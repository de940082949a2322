//! The one error that lists every task which cannot run here.

use std::collections::BTreeMap;
use std::fmt;

use drydock_core::text::count;
use drydock_inputs::dataset::exclusion_flags;
use drydock_inputs::task::Task;

/// Some of a job's tasks cannot run here.
#[derive(Debug, Default, thiserror::Error)]
pub struct UnusableTasks {
    /// Why, by the task's name.
    reasons: BTreeMap<String, String>,
    /// How many tasks the job has.
    total: usize,
    /// The other tasks that need Docker Compose, which the engine may turn out to lack.
    compose_users: Vec<String>,
    /// Whether the request has a filter, with which the user can leave tasks out.
    can_exclude: bool,
}

impl UnusableTasks {
    /// `usable` are the job's other tasks.
    pub fn new(reasons: BTreeMap<String, String>, usable: &[Task]) -> Self {
        let uses_compose = |task: &&Task| task.environments().any(|it| it.compose.is_some());
        let compose_users = usable.iter().filter(uses_compose).map(|it| it.name.clone()).collect();
        Self { total: reasons.len() + usable.len(), reasons, compose_users, can_exclude: false }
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

    pub fn others_use_compose(&self) -> bool {
        !self.compose_users.is_empty()
    }

    /// Adds the tasks that use Compose, since the engine `product` lacks it.
    pub fn add_compose_users(&mut self, product: &str) {
        let reason = format!("Docker Compose is not supported on {product}");
        self.reasons.extend(self.compose_users.drain(..).map(|name| (name, reason.clone())));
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
