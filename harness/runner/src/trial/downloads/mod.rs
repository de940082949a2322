//! A try's use of the download cache.
//!
//! [`rebuilt_image`] chooses the task's record, [`references`] makes it, and [`blame`] decides whose
//! fault it is when a download goes wrong.

mod blame;
mod fetch;
mod rebuilt_image;
mod references;

use std::path::Path;
use std::sync::Arc;

use drydock_core::{Failure, Host, NetworkPolicy, OrLog, Reach, Variables, digest, secret};
use drydock_inputs::task::{Step, Task};
use drydock_sandbox::downloads::{
    Log, Mode, REFRESH_SUFFIX, RecordName, Reference, Session, Wanted,
};
use drydock_sandbox::{Sandbox, open_watched_proxy};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::fetch::{Fetched, fetch};
use self::rebuilt_image::{Choice, choose_record};
pub use self::references::References;
use super::context::Trial;
use super::images::TrialImages;
use super::recorder::Recorder;

/// In a trial's folder: a line for each request that its tests made.
pub const LOG_FILE: &str = "downloads.jsonl";

/// Does the try's work with the cache at its verifiers' service. A try that does not pass is then
/// scored only if no download is to blame.
pub async fn run(trial: &Trial<'_>, folder: &Path, recorder: &mut Recorder) -> Result<(), Failure> {
    let runs_tests = trial.job.agent(trial.planned).is_some() || trial.task.is_regradable();
    if !runs_tests || !has_access(trial) {
        return super::work(trial, folder, recorder).await;
    }
    choose_record(trial).await?;
    let own = trial.job.agent(trial.planned).and_then(|agent| agent.as_reference());
    let may_record = own.is_some() && !may_outdate_record(trial).await?;
    let (sender, wanted) = mpsc::unbounded_channel();
    let session = open_session(trial, |has_run| match own {
        _ if trial.options.offline => Mode::Replaying,
        Some(reference) if may_record && !has_run(reference) => Mode::Recording(reference),
        _ => Mode::Waiting(sender),
    })
    .await?;
    if own.is_none() {
        blame::check_before_agent(trial, &session).await?;
    }
    recorder.downloads = Some(session.clone());

    let ended = CancellationToken::new();
    let work = async {
        let _guard = ended.drop_guard_ref();
        super::work(trial, folder, recorder).await
    };
    let (worked, ()) = tokio::join!(work, record_on_demand(trial, &session, wanted, &ended));
    let run = match worked {
        Ok(()) => references::end_run(trial, &session, recorder, false).await,
        Err(failure) => Err(failure),
    };
    let log = session.log();
    recorder.record.downloads = log.totals();
    write_log(&log, folder)?;
    let run = run?;
    if session.is_recording() {
        blame::check_recording(trial, &session, &run)?;
    }
    if !run.passed {
        blame::check(trial, &session, &run, own).await?;
        if own == Some(Reference::Oracle) {
            blame::doubt_record(&session, &mut recorder.record);
        }
        blame::name_in_reason(&log, &mut recorder.record);
    }
    if session.has_missed() {
        references::complete(trial, &session).await.or_log("recording downloads for later trials");
    }
    Ok(())
}

/// A session for a further run of the tests, which adds nothing to the record or to the try's log.
pub async fn open_replay(trial: &Trial<'_>) -> Result<Option<Arc<Session>>, Failure> {
    if !has_access(trial) {
        return Ok(None);
    }
    open_session(trial, |_| Mode::Replaying).await.map(Some)
}

/// Opens the agent's proxy for a step. `session` is told which of the tests' hosts the agent may change.
pub async fn open_agent_proxy(
    trial: &Trial<'_>,
    step: &Step,
    sandbox: &Sandbox,
    session: Option<Arc<Session>>,
) -> Result<Variables, Failure> {
    let changed = move |host: Host| session.iter().for_each(|it| it.note_changed(host.clone()));
    // What an agent does on a network of its own cannot be seen.
    let access = trial.verifier_access(step).filter(|access| access.reach == Reach::NamedHosts);
    if let Some(access) = access.filter(|_| sandbox.is_online()) {
        access.named_hosts.into_iter().for_each(&changed);
    }
    open_watched_proxy(sandbox, &trial.agent_network(step), move |host| {
        host.parse().into_iter().for_each(&changed)
    })
    .await
}

/// Whether the trial could install newer packages than an existing record knows. Its tests may then
/// need today's lists, which a recording does not give them.
async fn may_outdate_record(trial: &Trial<'_>) -> Result<bool, Failure> {
    let has_network = |step| trial.agent_network(step) != NetworkPolicy::NoNetwork;
    if !trial.task.steps.iter().any(has_network) {
        return Ok(false);
    }
    Ok(!open_session(trial, |_| Mode::Replaying).await?.is_empty())
}

/// Whether any verifier of the task may use the cache.
fn has_access(trial: &Trial<'_>) -> bool {
    trial.task.steps.iter().any(|step| trial.verifier_access(step).is_some())
}

/// Whether the task's tests look as if they download something.
fn is_expected_to_download(trial: &Trial<'_>) -> bool {
    let names_hosts =
        |step| trial.verifier_access(step).is_some_and(|it| !it.named_hosts.is_empty());
    let expected = &trial.references().expected_to_download;
    *expected
        .get_or_init(|| trial.task.steps.iter().any(names_hosts) || trial.task.tests_download())
}

async fn open_session(
    trial: &Trial<'_>,
    mode: impl FnOnce(&dyn Fn(Reference) -> bool) -> Mode,
) -> Result<Arc<Session>, Failure> {
    let cache = &trial.connection.downloads;
    Session::open(cache, record_name(trial), is_expected_to_download(trial), mode).await
}

/// The id of a task's original record.
pub fn record_id(task: &Task, images: &TrialImages<'_>) -> String {
    format!("{}-{}", task.hash, images.task.main.architecture)
}

pub fn record_name(trial: &Trial<'_>) -> RecordName {
    let Task { name, steps, .. } = trial.task;
    let images = trial.images.ids_for_tests();
    let networks = Vec::from_iter(steps.iter().map(|step| trial.agent_network(step)));
    let variables = Vec::from_iter(steps.iter().map(|step| &step.verifier.env));
    let setup = json!([
        images,
        variables,
        trial.task.environment.env,
        trial.settings.verifier_env,
        trial.settings.verifier_network.hosts,
        trial.settings.network,
    ]);
    let suffix = if trial.job.refreshes_records { REFRESH_SUFFIX } else { "" };
    let short_hash =
        |of: Value| digest::of_bytes(&*secret::redact(&of.to_string()))[..16].to_owned();
    let original = RecordName {
        task: name.clone(),
        id: record_id(trial.task, &trial.images) + suffix,
        images: short_hash(json!(images)),
        networks: short_hash(json!(networks)),
        setup: short_hash(setup),
    };
    match trial.references().choice.get() {
        Some(Ok(Choice::ForImages { .. })) => rebuilt_image::for_images(original),
        _ => original,
    }
}

/// Makes the reference runs that held requests wait for, until the try has `ended`. They run in the
/// try's place on the machine, since its tests are idle meanwhile.
async fn record_on_demand(
    trial: &Trial<'_>,
    session: &Session,
    mut wanted: mpsc::UnboundedReceiver<Wanted>,
    ended: &CancellationToken,
) {
    while let Some(Some(Wanted { reference, held })) =
        ended.run_until_cancelled(wanted.recv()).await
    {
        // A failure is remembered, and comes up again if the try does not pass.
        _ = references::record(trial, session, reference).await;
        drop(held);
    }
}

fn write_log(log: &Log, folder: &Path) -> Result<(), Failure> {
    let lines: String = log.0.iter().map(|exchange| format!("{}\n", json!(exchange))).collect();
    if !lines.is_empty() {
        fs_err::write(folder.join(LOG_FILE), lines)?;
    }
    Ok(())
}
