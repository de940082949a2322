use crate::tool::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AskUser {}

/// Asks the person at the terminal a question. Use it only for what you cannot find out yourself.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    question: String,
}

impl Tool for AskUser {
    type Args = Args;

    const NAME: &str = "ask_user";
    const EFFECT: Effect = Effect::Internal;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        if let Some(person) = context.person
            && let Some(answer) = person.ask(&args.question).await
        {
            return Ok(Output::new(answer));
        }
        Err(ToolError::new("nobody answered; use your own judgement"))
    }

    async fn is_available(&self, context: Context<'_>) -> bool {
        context.person.is_some()
    }
}
