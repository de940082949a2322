//! What a reference run adds to its task's record.

use std::collections::BTreeSet;
use std::time::Duration;

use drydock_core::{Cause, Failure};
use tokio::time::{Instant, timeout_at};

use super::{Mode, Reference, Session};
use crate::downloads::download::{Download, Progress, on_disk};
use crate::downloads::log::{Exchange, Outcome};
use crate::downloads::record::{Answer, Record, Tls, Trust};
use crate::downloads::request::{Key, Recordable};
use crate::downloads::web_page;

/// An answer of no stated length that goes on for this long after its run is taken for an endless
/// stream, and is not recorded.
const STREAM_TIMEOUT: Duration = Duration::from_secs(120);

/// How a reference run ended.
#[derive(Clone, Copy, PartialEq)]
pub enum RunEnd {
    /// It earned the full reward.
    Passed,
    /// Its tests ran to their end, and gave less.
    Failed,
    /// Its tests may have had more to ask for.
    CutShort,
}

impl Session {
    /// Starts a download for the record.
    pub(in crate::downloads) async fn record(&self, request: Recordable, place: usize) -> Download {
        let key = request.key.clone();
        self.update(place, |exchange| exchange.is_for_record = true);
        let download = self.cache.download(request).await;
        self.state().downloads.push((place, key, download.clone()));
        download
    }

    /// Ends a recording, and adds to the record what it has shown to be right.
    ///
    /// A run that `is_only_for_record` fails if another job got there first with other answers. Any
    /// other run leaves no record if it asked for nothing.
    pub async fn save(&self, end: RunEnd, is_only_for_record: bool) -> Result<(), Failure> {
        let Mode::Recording(reference) = self.mode else { return Ok(()) };
        let mut answers = self.finish_downloads().await;
        self.mark_web_pages(answers.clone()).await?;
        let log = self.log();
        if log.0.is_empty() && !is_only_for_record {
            return Ok(());
        }
        let troubles = if end == RunEnd::Passed { Vec::new() } else { log.troubles() };
        let learned = self.learn_about_tls(&troubles);
        let got_to_end = match reference {
            Reference::Nop => troubles.is_empty() && end != RunEnd::CutShort,
            // Its tests may have stopped at work that was not there.
            Reference::Oracle => end == RunEnd::Passed,
        };
        // Tests that got round an outage will ask for that download again.
        let is_complete = got_to_end && log.first_lost().is_none();
        // An error may be gone tomorrow, and a redirect may lead to a file that did not arrive.
        if troubles.iter().any(|trouble| trouble.is_for_record) {
            answers.clear();
        }
        let is_solved = reference == Reference::Oracle && got_to_end;
        // A solution that installs packages by itself may have left the tests nothing to install.
        let is_proof = is_solved && !self.state().saw_newer_packages;
        let suits_images = is_proof || troubles.is_empty() && self.is_shown_to_work_by(&log);
        let name = self.name.clone();
        let add = move |record: &mut Record| {
            record.task.clone_from(&name.task);
            record.tls.trust = record.tls.trust.max(learned.trust);
            record.tls.tunnelled.extend(learned.tunnelled);
            // If another job recorded other answers first, a mixture might fit neither run.
            let agrees = |(key, ours): &(Key, Answer)| {
                record.answers.get(key).is_none_or(|theirs| theirs.agrees_with(ours))
            };
            let fits = answers.iter().all(agrees);
            // A run on other images, with which the record may not work, must leave it as it is.
            let may_add = record.answers.is_empty()
                || record.images.contains(&name.images)
                || record.runs.contains(&name.run(Reference::Oracle))
                || suits_images
                || is_solved;
            if fits && may_add {
                if record.answers.is_empty() {
                    record.images = BTreeSet::from([name.images.clone()]);
                } else if suits_images {
                    record.images.insert(name.images.clone());
                }
                record.answers.extend(answers);
                record.passed_with.extend(is_solved.then(|| name.networks.clone()));
                record.runs.extend(is_complete.then(|| name.run(reference)));
            }
            fits
        };
        let id = self.name.id.clone();
        let saved = on_disk(&self.cache.store, move |store| store.update(&id, add)).await;
        match saved {
            Ok(false) if is_only_for_record => {
                Err(Cause::Download.because("another job recorded other answers meanwhile"))
            }
            Err(fault) if !log.0.is_empty() => Err(Cause::NotRecorded.because(fault.why)),
            _ => self.reload().await,
        }
    }

    /// Waits for the downloads that are still arriving, and returns the first answer to each request.
    async fn finish_downloads(&self) -> Vec<(Key, Answer)> {
        let downloads = std::mem::take(&mut self.state().downloads);
        let mut seen = BTreeSet::new();
        let mut answers = Vec::new();
        let deadline = Instant::now() + STREAM_TIMEOUT;
        for (place, key, mut download) in downloads {
            let has_length =
                |it: &Progress| matches!(it, Progress::Arriving(head, ..) if head.length.is_some());
            if timeout_at(deadline, download.wait_for(has_length)).await.is_err() {
                self.cache.downloads.lock().await.remove(&key);
                continue;
            }
            match download.end().await {
                Ok(answer) => {
                    self.update(place, |exchange| {
                        exchange.sha256 = Some(answer.sha256.clone());
                        exchange.bytes = Some(answer.bytes);
                    });
                    if seen.insert(key.clone()) {
                        answers.push((key, Answer::clone(&answer)));
                    }
                }
                Err(fault) => self.update(place, |exchange| exchange.fail(&fault)),
            }
        }
        answers
    }

    /// Makes an error, like a 404, of each web page that came in place of a file.
    async fn mark_web_pages(&self, answers: Vec<(Key, Answer)>) -> Result<(), Failure> {
        let found = on_disk(&self.cache.store, move |it| web_page::in_place_of_files(&answers, it));
        let pages = found.await.map_err(|fault| Cause::NotRecorded.because(fault.why))?;
        for exchange in self.state().log.0.iter_mut().filter(|it| pages.contains(it.url.as_str())) {
            exchange.error = Some("a web page came in place of a file".to_owned());
        }
        Ok(())
    }

    /// What the next try should do about the TLS connections that failed in this one.
    fn learn_about_tls(&self, troubles: &[&Exchange]) -> Tls {
        let mut learned = Tls::default();
        for trouble in troubles {
            match (trouble.outcome, self.tls().trust) {
                (Outcome::Untrusted | Outcome::HungUp, Trust::Unchanged) => {
                    learned.trust = Trust::System;
                }
                (Outcome::Untrusted | Outcome::HungUp, Trust::System) => {
                    learned.trust = Trust::Overriding;
                }
                (Outcome::Untrusted | Outcome::HungUp | Outcome::NeedsTunnel, _) => {
                    learned.tunnelled.insert(trouble.origin());
                }
                _ => {}
            }
        }
        learned
    }
}
