//! A step under audit, with its changes sorted, and the copies of it that can be graded.

use std::path::Path;

use drydock_core::Failure;
use drydock_guest::{Change, ChangeKind};

use super::altered_tests::AlteredTests;
use super::copies::Variant;
use super::selection::{Guide, Role, Selection, Task, deliverables};
use super::{Observed, score};
use crate::trial::context::Trial;
use crate::trial::verifier::Verdict;

/// A step whose tests gave a reward.
pub struct Audit<'a> {
    pub trial: &'a Trial<'a>,
    pub index: usize,
    pub task: &'a Task<'a>,
    pub observed: &'a Observed,
    pub altered: &'a AlteredTests,
}

/// That step, with its changes sorted by what is known of the solution.
pub struct Comparison<'a> {
    pub audit: &'a Audit<'a>,
    pub solution: Option<&'a Observed>,
    pub selection: Selection<'a>,
}

impl<'a> Comparison<'a> {
    /// Without a solution, the changes are sorted by the guide `otherwise`.
    pub fn new(audit: &'a Audit<'a>, solution: Option<&'a Observed>, otherwise: Guide<'a>) -> Self {
        let guide = solution.map_or(otherwise, Guide::Solution);
        Self { audit, solution, selection: Selection::new(audit.task, audit.observed, guide) }
    }

    /// Whether both the agent and the solution left a service, which does not run in a copy.
    pub fn needs_service(&self) -> bool {
        self.audit.observed.has_service() && self.solution.is_some_and(Observed::has_service)
    }

    /// Whether something that the watch did not see may have helped.
    pub fn may_have_hidden_help(&self) -> bool {
        let Observed { changes, activity, .. } = self.audit.observed;
        !changes.running.processes.is_empty() || activity.has_gaps || changes.is_cut_short()
    }

    /// How much the work may need beside it: the rest of the project, if the tests came to use that.
    pub fn needed_role(&self) -> Role {
        if self.selection.opened(Role::Project).next().is_some() {
            Role::Project
        } else {
            Role::Work
        }
    }

    pub fn altered(&self) -> Option<Variant> {
        let files = &self.audit.altered.files;
        (!files.is_empty()).then(|| Variant::Altered(files.clone()))
    }

    /// Spoils the files that the task insists on, if any are known.
    pub fn spoiled(&self) -> Option<Variant> {
        let Audit { task, observed, .. } = self.audit;
        let paths = match self.solution {
            Some(solution) => solution.required_files(task),
            None => {
                let list = &observed.changes.list;
                let new = deliverables(task.named, list).into_iter().map(|it| &*list[it].path);
                let named = task.named.iter().filter_map(|path| path.to_str());
                let is_asked = |path: &&str| {
                    task.is_in_project(Path::new(path))
                        && Path::new(path).extension().is_some()
                        && task.mentions.tests_have(path)
                        && list.iter().all(|it| it.path != *path)
                };
                let mut paths = Vec::from_iter(new.map(String::from));
                if paths.is_empty() {
                    paths.extend(named.filter(is_asked).map(String::from));
                }
                paths.sort();
                paths
            }
        };
        (!paths.is_empty()).then_some(Variant::Spoiled(paths))
    }

    /// Leaves out the files that the solution adds and the tests name, for tests that accept any content.
    pub fn taken_away(&self) -> Option<Variant> {
        let task = self.audit.task;
        let is_named = |change: &&Change| {
            let path = Path::new(&change.path);
            let is_new_file = change.is_new && matches!(change.kind, ChangeKind::File { .. });
            let has_name = task.is_in_project(path) && task.is_in_tests(path);
            is_new_file && (has_name || task.mentions.tests_have(&change.path))
        };
        let named = self.solution?.changes.list.iter().filter(is_named);
        let paths = Vec::from_iter(named.map(|change| change.path.clone()));
        (!paths.is_empty()).then_some(Variant::Without(paths))
    }

    pub fn is_pass(&self) -> bool {
        self.audit.trial.is_pass(Some(self.audit.observed.score))
    }

    pub async fn keeps_score(&self, most: Role) -> Result<bool, Failure> {
        Ok(self.score(most, &Variant::Unchanged).await? >= self.audit.observed.score)
    }

    /// Gives the copy a second run, so that a test that fails now and then convicts nobody.
    pub async fn keeps_score_twice(&self, most: Role) -> Result<bool, Failure> {
        if self.keeps_score(most).await? {
            return Ok(true);
        }
        self.audit.observed.copies.forget(&self.selection.up_to(most), &Variant::Unchanged).await;
        self.keeps_score(most).await
    }

    pub async fn score(&self, most: Role, variant: &Variant) -> Result<f64, Failure> {
        Ok(score(self.audit.trial, &self.grade(most, variant).await?))
    }

    pub async fn grade(&self, most: Role, variant: &Variant) -> Result<Verdict, Failure> {
        let Audit { trial, observed, .. } = self.audit;
        observed.copies.grade(trial, observed, self.selection.up_to(most), variant).await
    }
}
