//! Has the model write notes on turns that are about to be dropped.

use crate::{
    model::{Failure, FailureKind, Model, Turn},
    registry::truncate,
};

const PROMPT: &str = include_str!("../../prompts/summarise.md");
const MAX_CALL_BYTES: usize = 2_000;
const MIN_BYTES: usize = 500;

/// Notes on `turns`, for a window of `usable` tokens. The model gets them as plain text that is
/// cut to fit, since the conversation itself may be what no longer does.
pub(super) async fn write(
    model: &mut Model,
    opening: &str,
    turns: &[Turn],
    usable: usize,
) -> Result<String, Failure> {
    // A token is at least a byte, and usually three or four.
    let mut transcript = cut(turns.iter().map(transcribe).collect(), usable * 2);
    let opening = cut(opening.into(), usable / 2);
    loop {
        let request = [Turn::user(format!("{opening}\n\n# Transcript\n{transcript}"))];
        match model.ask(PROMPT, &[], &request).await {
            Ok(reply) if !reply.text.trim().is_empty() => return Ok(cut(reply.text, usable / 2)),
            Err(failure) if failure.kind != FailureKind::TooLong => return Err(failure),
            Err(_) if transcript.len() > MIN_BYTES => {
                let half = transcript.len() / 2;
                transcript = cut(transcript, half);
            }
            // The two ends of the transcript are better than no notes.
            _ => return Ok(cut(transcript, usable / 4)),
        }
    }
}

fn transcribe(turn: &Turn) -> String {
    let mut text = String::new();
    for reply in turn.reply.iter().filter(|reply| !reply.text.is_empty()) {
        text += &format!("\nAgent: {}\n", reply.text);
    }
    for (call, result) in turn.exchanges() {
        let arguments = cut(call.arguments.clone(), MAX_CALL_BYTES);
        let result = cut(result.to_string(), MAX_CALL_BYTES);
        text += &format!("\nCall: {} {arguments}\nResult: {result}\n", call.name);
    }
    text.extend(turn.note.iter().map(|note| format!("\nUser: {note}\n")));
    text
}

fn cut(mut text: String, bytes: usize) -> String {
    truncate(&mut text, bytes.max(MIN_BYTES), 0);
    text
}
