//! Which record a task uses when its images are not the ones that the record was made with.
//!
//! A record pins package indexes, and a rebuilt image may hold newer packages than they know. apt
//! then installs nothing, and the tests fail although every request was answered.

use drydock_core::{Cause, Failure, VerifierMode};
use drydock_sandbox::downloads::{Mode, RecordName, Reference, Session};

use super::super::context::Trial;
use super::references::{self, Run};
use super::{blame, open_session, record_name};

/// The record that a job uses for one task.
#[derive(Clone, Copy)]
pub enum Choice {
    /// The first that was made.
    Original,
    /// One that is only for the present images. The original stays, since a challenge may use it.
    ForImages {
        /// The solution has passed with the original, so it must pass with this one too.
        must_pass: bool,
    },
}

/// Makes the choice, once in a job. It must come before any other use of the record.
pub async fn choose_record(trial: &Trial<'_>) -> Result<(), Failure> {
    let choice = trial.references().choice.get_or_init(|| Box::pin(choose(trial))).await;
    if let Choice::ForImages { must_pass: true } = choice.clone()? {
        Box::pin(check_new_record(trial)).await?;
    }
    Ok(())
}

/// The name of the record that is only for the images in `original`.
pub fn for_images(original: RecordName) -> RecordName {
    RecordName { id: format!("{}-{}", original.id, original.images), ..original }
}

async fn choose(trial: &Trial<'_>) -> Result<Choice, Failure> {
    let original = open_session(trial, |_| Mode::Replaying).await?;
    if original.is_empty() || original.suits_images() {
        return Ok(Choice::Original);
    }
    // A challenge grades every submission with the same bytes, so only its organizer replaces them.
    if trial.is_for_challenge() {
        let advice = "run `drydock fetch --refresh` on the challenge's file, and then the batch";
        return check_original(trial, &original, advice).await.map(|()| Choice::Original);
    }
    let for_these_images = Choice::ForImages { must_pass: original.has_passed() };
    let name = for_images(record_name(trial));
    let other = Session::open(&trial.connection.downloads, name, false, |_| Mode::Replaying);
    if !other.await?.is_empty() {
        return Ok(for_these_images);
    }
    if trial.options.offline {
        let advice = "run `drydock fetch` while online, with the job's network flags";
        return check_original(trial, &original, advice).await.map(|()| Choice::Original);
    }
    // Whatever keeps this run from working, a new record is right.
    _ = references::record(trial, &original, references::best(trial)).await;
    if original.suits_images() {
        return Ok(Choice::Original);
    }
    references::forget(trial).await;
    let task = &trial.task.name;
    trial.options.events.preparing(format!("{task} has a new image, and gets a new record"));
    Ok(for_these_images)
}

/// Fails unless a reference run shows that the original record works with these images.
async fn check_original(
    trial: &Trial<'_>,
    original: &Session,
    advice: &str,
) -> Result<(), Failure> {
    let best = references::best(trial);
    let recorded = references::record(trial, original, best).await?;
    if original.suits_images() || original.has_run(Reference::Oracle) {
        return Ok(());
    }
    let run = match recorded {
        Some(run) => run,
        None => references::control(trial, best).await?,
    };
    if run.passed || original.is_shown_to_work_by(&run.log) {
        return Ok(());
    }
    let why = "the tests' downloads were recorded with another image, and do not seem to work with \
               this one; bring that image back";
    fail(trial, Some(&run), format!("{why}, or {advice}"))
}

/// Fails unless the solution passes with the record that is only for these images.
async fn check_new_record(trial: &Trial<'_>) -> Result<(), Failure> {
    let session = open_session(trial, |_| Mode::Replaying).await?;
    if session.has_passed() {
        return Ok(());
    }
    let run = references::record(trial, &session, Reference::Oracle).await?;
    if session.has_passed() {
        return Ok(());
    }
    let why = "the solution passed on an earlier image, and does not on this one; mend the image \
               or, if a package source was behind, run `drydock fetch --refresh`";
    fail(trial, run.as_deref(), why.to_owned())
}

/// Fails with `why`, or with the trouble that `run` had with a download.
fn fail(trial: &Trial<'_>, run: Option<&Run>, why: String) -> Result<(), Failure> {
    // The solution may need a process that it left running. The check before a batch tries that next.
    if trial.settings.end_leftovers && trial.task.verifier_mode() == VerifierMode::Shared {
        return Ok(());
    }
    run.map_or(Ok(()), |run| blame::check_task(trial, run))?;
    Err(Cause::NotRecorded.because(why))
}
