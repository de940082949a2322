//! Has the model write notes on turns that are about to be dropped.

use crate::model::{ErrorKind, Model, ModelError, Turn};
use crate::truncate::truncate;

const PROMPT: &str = include_str!("../../prompts/summarise.md");
const MAX_CALL_BYTES: usize = 2_000;
const MIN_BYTES: usize = 500;

/// Asks the model to summarise `turns`, for a window of `window` tokens. The turns are sent as
/// plain text that is truncated to fit, because the conversation itself may be too long to send.
pub(super) async fn write(
    model: &mut Model,
    opening: &str,
    turns: &[Turn],
    window: usize,
) -> Result<String, ModelError> {
    // The limits are in bytes. A token is usually three or four bytes, so two bytes for each token
    // of the window normally fit.
    let mut transcript = truncated(turns.iter().map(transcript_of).collect(), window * 2);
    let opening = truncated(opening.into(), window / 2);
    loop {
        let request = [Turn::user(format!("{opening}\n\n# Transcript\n{transcript}"))];
        match model.ask(PROMPT, &[], &request).await {
            Ok(reply) if !reply.text.trim().is_empty() => {
                return Ok(truncated(reply.text, window / 2));
            }
            Err(error) if !matches!(error.kind, ErrorKind::TooLong | ErrorKind::TooLarge) => {
                return Err(error);
            }
            Err(_) if transcript.len() > MIN_BYTES => {
                let half = transcript.len() / 2;
                transcript = truncated(transcript, half);
            }
            // The model wrote no summary. The start and the end of the transcript are better than
            // nothing.
            _ => return Ok(truncated(transcript, window / 4)),
        }
    }
}

fn transcript_of(turn: &Turn) -> String {
    let mut text = String::new();
    if let Some(reply) = turn.reply.as_ref().filter(|reply| !reply.text.is_empty()) {
        text += &format!("\nAgent: {}\n", reply.text);
    }
    for (call, result) in turn.calls_and_results() {
        let arguments = truncated(call.arguments.clone(), MAX_CALL_BYTES);
        let result = truncated(result.to_string(), MAX_CALL_BYTES);
        text += &format!("\nCall: {} {arguments}\nResult: {result}\n", call.name);
    }
    text.extend(turn.note.iter().map(|note| format!("\nUser: {note}\n")));
    text
}

fn truncated(mut text: String, bytes: usize) -> String {
    truncate(&mut text, bytes.max(MIN_BYTES), 0);
    text
}
