//! Whose fault it is when tests that did not pass could not get a download.
//!
//! An agent can make the tests, or a process that it left running, ask for anything. So a request
//! that went wrong keeps a trial from being scored only if a run with no agent needs it too, or its
//! server fails a request of drydock's own.

use std::collections::BTreeSet;

use drydock_core::{Cause, Failure, OverrideMode, TrialRecord, text};
use drydock_sandbox::downloads::{Exchange, Log, Outcome, Reference, Session};

use super::super::context::Trial;
use super::references::{self, Run};
use super::{LOG_FILE, is_expected_to_download};

/// Makes the record that the tests are expected to need, so that they need not wait for it. Fails,
/// before the agent costs anything, if they cannot get what they need.
pub async fn check_before_agent(trial: &Trial<'_>, session: &Session) -> Result<(), Failure> {
    // With no solution, nothing shows that a trouble matters until an agent has failed.
    let has_solution = references::best(trial) == Reference::Oracle;
    if is_expected_to_download(trial) && !session.has_run(Reference::Nop) {
        let run = match trial.options.offline {
            true => references::control(trial, Reference::Nop).await.map(Some),
            false => references::record(trial, session, Reference::Nop).await,
        };
        match run {
            Ok(Some(run)) if !run.passed && (has_solution || trial.options.offline) => {
                check_against_control(trial, session, &run.log).await?;
            }
            Ok(_) => {}
            // The tests may do without what `nop` could not get.
            Err(failure) => {
                let oracle = references::record(trial, session, Reference::Oracle).await?;
                if !oracle.map_or(session.has_run(Reference::Oracle), |run| run.passed) {
                    return Err(failure);
                }
            }
        }
    }
    if let Some(run) = references::known_recording(trial).await.filter(|_| has_solution) {
        check_task(trial, &run)?;
    }
    Ok(())
}

/// Fails if a download is why `run` did not pass. `own` is its agent, if that is a reference.
pub async fn check(
    trial: &Trial<'_>,
    session: &Session,
    run: &Run,
    own: Option<Reference>,
) -> Result<(), Failure> {
    let is_own_control = own == Some(references::best(trial));
    if !is_own_control && !run.log.troubles().is_empty() {
        references::complete(trial, session).await?;
    }
    let is_lost_to_waiting = |exchange: &&Exchange| {
        (exchange.outcome == Outcome::Unanswered || run.timed_out) && session.has_awaited(exchange)
    };
    if let Some(exchange) = run.log.0.iter().find(is_lost_to_waiting) {
        let host = exchange.host();
        return Err(
            Cause::Download.because(format!("the tests could not wait for the record of {host}"))
        );
    }
    // An entrant is held to the record instead, or it could ask for a second try.
    if run.had_apt_conflict && session.gave_old_lists() && !trial.is_for_challenge() {
        return Err(Cause::NeedsNetwork.because(format!(
            "newer packages were installed than the record's apt lists know, and apt then failed \
             in the tests; run `drydock fetch --refresh`, or give them {}",
            allow_all(trial)
        )));
    }
    if is_own_control {
        return check_task(trial, run);
    }
    check_tls(session, run)?;
    check_against_control(trial, session, &run.log).await?;
    if run.lacked_network {
        references::complete(trial, session).await?;
        check_task(trial, &*references::control(trial, references::best(trial)).await?)?;
    }
    Ok(())
}

/// Fails if another try at a recording may get further.
pub fn check_recording(trial: &Trial<'_>, session: &Session, run: &Run) -> Result<(), Failure> {
    if run.passed {
        // Once the outage is over, later submissions would get what earlier ones did not.
        let lost = run.log.first_lost().filter(|_| trial.is_for_challenge());
        return lost.map_or(Ok(()), |lost| Err(explain(trial, lost)));
    }
    if let Some(trouble) = run.log.first(&[Outcome::CacheFailed]) {
        return Err(Cause::NotRecorded.because(trouble));
    }
    let is_lost = |it: &&Exchange| {
        it.is_for_record && matches!(it.outcome, Outcome::Failed | Outcome::Unanswered)
    };
    if let Some(trouble) = run.log.troubles().into_iter().find(is_lost) {
        return Err(failed_upstream(trouble));
    }
    check_tls(session, run)?;
    if run.was_cut_short() {
        return Err(
            Cause::Download.because("the tests ran out of time while they were downloading")
        );
    }
    Ok(())
}

/// Fails if a TLS connection went wrong, and the next try would handle it in another way.
fn check_tls(session: &Session, run: &Run) -> Result<(), Failure> {
    let trouble = run.log.first(&[Outcome::Untrusted, Outcome::HungUp, Outcome::NeedsTunnel]);
    trouble
        .filter(|_| session.tls_has_changed())
        .map_or(Ok(()), |it| Err(Cause::Download.because(it)))
}

/// Fails if the task's best reference run did not pass, and had trouble with a download.
pub fn check_task(trial: &Trial<'_>, best: &Run) -> Result<(), Failure> {
    match best.log.troubles().first() {
        _ if best.passed => Ok(()),
        Some(trouble) => Err(explain(trial, trouble)),
        None if best.lacked_network => Err(Cause::NeedsNetwork.because(format!(
            "its tests try the network with a program that ignores http_proxy, so they need {}{}",
            allow_all(trial),
            if trial.options.offline { " and cannot run offline" } else { "" }
        ))),
        None => Ok(()),
    }
}

/// Fails if runs with no agent show that one of the troubles in `log` is not the agent's doing.
async fn check_against_control(
    trial: &Trial<'_>,
    session: &Session,
    log: &Log,
) -> Result<(), Failure> {
    let troubles = log.troubles();
    if troubles.is_empty() {
        return Ok(());
    }
    if let Some(trouble) = log.first(&[Outcome::CacheFailed]) {
        return Err(explain(trial, trouble));
    }
    let mut probed = BTreeSet::new();
    for trouble in troubles.iter().filter(|trouble| trouble.outcome == Outcome::Failed) {
        if probed.insert(trouble.origin()) && session.is_down(&trouble.origin()).await {
            return Err(explain(trial, trouble));
        }
    }
    let is_shared =
        |theirs: &&Exchange| troubles.iter().any(|ours| ours.origin() == theirs.origin());
    if trial.options.offline && !session.has_run(Reference::Nop) {
        let nop = references::control(trial, Reference::Nop).await?;
        if let Some(miss) = nop.log.first(&[Outcome::Missing, Outcome::Offline]).filter(is_shared) {
            return Err(explain(trial, miss));
        }
    }

    // A reference run that asked for the same thing, and could not add it to the record, says why.
    for run in references::complete(trial, session).await? {
        let is_missed = |theirs: &Exchange| {
            troubles.iter().any(|it| it.outcome == Outcome::Missing && it.url == theirs.url)
        };
        let obstacle = run.log.troubles().into_iter().find(|trouble| trouble.is_for_record);
        if let Some(obstacle) = obstacle.filter(|_| !run.passed && run.log.0.iter().any(is_missed))
        {
            return Err(explain(trial, obstacle));
        }
    }
    let control = references::control(trial, references::best(trial)).await?;
    if let Some(theirs) = control.log.troubles().into_iter().find(is_shared)
        && !control.passed
    {
        return Err(explain(trial, theirs));
    }
    if let Some(miss) = log.first(&[Outcome::Missing]).filter(|_| !control.passed) {
        return Err(Cause::NeedsNetwork.because(format!(
            "its tests need {miss}; a solution that passes could record it, but `-a oracle` does not pass here; or else they need {}",
            allow_all(trial)
        )));
    }
    let is_needed = |trouble: &&&Exchange| {
        let mut alike = control
            .log
            .0
            .iter()
            .filter(|it| (&it.method, &it.url) == (&trouble.method, &trouble.url));
        match trouble.outcome {
            Outcome::Failed => alike.any(Exchange::succeeded),
            // Online it would have been answered, so it is harmless only if the solution does without
            // it. An entrant is held to the record instead, or it could ask for a second try.
            Outcome::Offline => {
                trial.job.plan.challenge.is_none() && !(control.passed && alike.next().is_some())
            }
            _ => false,
        }
    };
    troubles.iter().find(is_needed).map_or(Ok(()), |trouble| Err(explain(trial, trouble)))
}

/// The failure that a trouble is, once it is known not to be the agent's.
fn explain(trial: &Trial<'_>, trouble: &Exchange) -> Failure {
    let host = trouble.host();
    let allow_host = match trial.is_for_challenge() {
        true => format!("add {host:?} to allow_verifier_hosts"),
        false => format!("run it with --allow-verifier-host {host}"),
    };
    let is_held = trial.settings.verifier_network.mode == OverrideMode::Recorded;
    let needs =
        |advice: String| Cause::NeedsNetwork.because(format!("its tests need {trouble}; {advice}"));
    match trouble.outcome {
        Outcome::Failed | Outcome::Unanswered => failed_upstream(trouble),
        Outcome::CacheFailed => Cause::NotRecorded.because(trouble),
        Outcome::Missing | Outcome::Offline if trial.options.offline => {
            Cause::NotRecorded.because(format!(
                "the tests need {trouble}; run `drydock fetch` on the {} while online",
                if trial.is_for_challenge() { "challenge's file" } else { "task" }
            ))
        }
        Outcome::Missing | Outcome::Offline => needs(format!(
            "they ask for something else in each run, so they need {}",
            allow_all(trial)
        )),
        Outcome::Recorded if trouble.error.is_some() => {
            needs("the network may want a login, or the server may be under maintenance".to_owned())
        }
        Outcome::Cached | Outcome::Recorded | Outcome::Forwarded => needs(
            "the task, or an index that was recorded long ago, may name a file that is gone"
                .to_owned(),
        ),
        Outcome::Refused if trouble.method == "GET" || trouble.method == "CONNECT" || !is_held => {
            needs(format!("to allow that, {allow_host}"))
        }
        _ if is_held => needs(format!("{allow_host}, and do not hold the tests to the record")),
        _ => needs(format!("to let it connect by itself, {allow_host}")),
    }
}

/// The setting that gives the tests a real network.
fn allow_all(trial: &Trial<'_>) -> &'static str {
    if trial.is_for_challenge() {
        "verifier_network = \"public\""
    } else {
        "--verifier-network public"
    }
}

fn failed_upstream(trouble: &Exchange) -> Failure {
    Cause::Download.because(format!("a download of the tests failed: {trouble}"))
}

/// Puts the first request that the tests could not get before the reason of a scored trial.
pub fn name_in_reason(log: &Log, record: &mut TrialRecord) {
    let troubles = log.troubles();
    let Some(first) = troubles.first() else { return };
    let more = match troubles.len() - 1 {
        0 => String::new(),
        others => format!(" (and {} in {LOG_FILE})", text::count(others, "other")),
    };
    put_before_reason(format!("could not get {first}{more}"), record);
}

/// Points to the record, if the solution fails with answers that it has never passed with.
pub fn doubt_record(session: &Session, record: &mut TrialRecord) {
    if record.downloads.cached > 0 && !session.has_passed() {
        let doubt = "the solution has never passed with the recorded downloads, which `drydock fetch \
                     --refresh` replaces";
        put_before_reason(doubt.to_owned(), record);
    }
}

fn put_before_reason(note: String, record: &mut TrialRecord) {
    record.reason =
        Some(record.reason.take().map_or(note.clone(), |rest| format!("{note}; {rest}")));
}
