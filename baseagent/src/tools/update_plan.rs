use std::sync::Mutex;

use crate::tool::prelude::*;
use crate::workspace::lock;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UpdatePlan {
    #[serde(skip)]
    plan: Mutex<Vec<(String, Status)>>,
}

/// Keeps your plan for a task of several steps. Every action gives the whole plan back.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    action: Action,
    /// For `create`: the steps, in place of any plan so far.
    #[serde(default)]
    steps: Vec<String>,
    /// For `update` and `complete`: the step's number, from 1.
    step: Option<usize>,
    /// For `update`: the step's new text. The number after the last adds a step.
    text: Option<String>,
    /// For `update`: the step's new status. The default is `in_progress`.
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    Update,
    Complete,
    List,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    #[default]
    InProgress,
    Completed,
}

impl Tool for UpdatePlan {
    type Args = Args;

    const NAME: &str = "update_plan";
    const EFFECT: Effect = Effect::Internal;

    async fn run(&self, args: Args, _: Context<'_>) -> Result<Output, ToolError> {
        let mut plan = lock(&self.plan);
        let length = plan.len();
        let index = args.step.and_then(|step| step.checked_sub(1)).unwrap_or(usize::MAX);
        match (args.action, plan.get_mut(index), args.text) {
            (Action::List, ..) => {}
            (Action::Create, ..) if args.steps.is_empty() => bail!("`create` needs `steps`"),
            (Action::Create, ..) => {
                *plan = args.steps.into_iter().map(|text| (text, Status::Pending)).collect();
            }
            (Action::Complete, Some(step), _) => step.1 = Status::Completed,
            (Action::Update, Some(step), None) => step.1 = args.status,
            (Action::Update, Some(step), Some(text)) => *step = (text, args.status),
            (Action::Update, None, Some(text)) if index == length => plan.push((text, args.status)),
            _ => bail!("`step` must be one of the plan's {length}"),
        }
        let rows = plan.iter().enumerate().map(|(index, (text, status))| {
            let mark = match status {
                Status::Pending => ' ',
                Status::InProgress => '>',
                Status::Completed => 'x',
            };
            format!("{}. [{mark}] {text}\n", index + 1)
        });
        let footer = if plan.is_empty() { "there is no plan yet" } else { "" };
        Ok(Output::new(rows.collect::<String>()).with_footer(footer))
    }
}
