//! What the requests, the scorer and the leaderboards share. All of it can be read again from the disk.

use std::sync::Arc;

use anyhow::Result;
use drydock_core::{Ledger, Tokens};
use drydock_runner::inputs::challenge::{Challenge, Teams};
use drydock_runner::{HostedChallenge, RunOptions};
use ipnet::IpNet;
use tokio::sync::watch;

use super::boards::Boards;
use super::cached::{Cached, stamp};
use super::error::Answer;
use super::ledger_queue::LedgerQueue;
use super::limits::Limits;
use super::metrics::Counters;
use super::scorer::Scoring;

pub struct Shared {
    pub hosted: HostedChallenge,
    pub options: RunOptions,
    pub can_build: bool,
    pub limits: Limits,
    pub counters: Counters,
    challenge: Cached<Challenge>,
    tokens: Cached<Tokens>,
    pub ledger_queue: LedgerQueue,
    /// What there is to show. Status streams wait for it to change.
    pub shown: watch::Sender<Shown>,
    pub news: watch::Sender<News>,
    pub scoring: watch::Sender<Scoring>,
}

/// How many times something has happened that calls for a batch.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct News {
    pub uploads: u64,
    /// Rulings, edits and deadlines. Unlike an upload, these can change any team's standing.
    pub changes: u64,
}

/// The ledger and the leaderboards, as they were last read.
#[derive(Clone)]
pub struct Shown {
    pub teams: Arc<Teams>,
    pub boards: Arc<Boards>,
    /// How many of the [`News::changes`] there have been. The boards may not have them all yet.
    pub changes: u64,
}

impl Shared {
    pub fn new(
        hosted: HostedChallenge,
        challenge: Challenge,
        proxies: Vec<IpNet>,
        options: RunOptions,
    ) -> Result<Self> {
        let challenge = Cached::new(challenge);
        let teams = Arc::new(Teams::new(challenge.last(), Ledger::read(&hosted.ledger_folder)?));
        Ok(Self {
            tokens: Cached::new(Tokens::read(&hosted.ledger_folder)?),
            shown: watch::Sender::new(Shown { teams, boards: Arc::default(), changes: 0 }),
            limits: Limits::new(proxies),
            counters: Counters::default(),
            ledger_queue: LedgerQueue::start(),
            news: watch::Sender::default(),
            scoring: watch::Sender::default(),
            can_build: hosted.can_build(),
            hosted,
            challenge,
            options,
        })
    }

    pub fn shown(&self) -> Shown {
        self.shown.borrow().clone()
    }

    /// It changes when the organizer edits the challenge's file or its roster.
    pub fn settings_stamp(&self) -> u64 {
        stamp(self.challenge.last().roster.iter().chain([&self.hosted.file]))
    }

    /// The challenge as its file has it now. While the file cannot be read, which batches report, it is
    /// as it last could be: a slip of the organizer's must not cost a team its deadline.
    pub fn challenge(&self) -> Arc<Challenge> {
        let read = self.challenge.get(self.settings_stamp(), || Challenge::load(&self.hosted.file));
        read.unwrap_or_else(|_| self.challenge.last())
    }

    /// The tokens as their file has them now, so that one which is revoked stops working at once.
    pub fn tokens(&self) -> Result<Arc<Tokens>> {
        let folder = &self.hosted.ledger_folder;
        self.tokens.get(stamp([Tokens::file_in(folder)]), || Tokens::read(folder))
    }

    pub fn announce_upload(&self) {
        self.news.send_modify(|news| news.uploads += 1);
    }

    pub fn announce_change(&self) {
        self.shown.send_modify(|shown| shown.changes += 1);
        self.news.send_modify(|news| news.changes += 1);
    }

    /// Shows `teams` from now on, unless a later ledger is shown already.
    pub fn show_teams(&self, teams: Teams) {
        self.shown.send_if_modified(|shown| {
            let is_older = teams.ledger.lines.len() < shown.teams.ledger.lines.len();
            if !is_older {
                shown.teams = Arc::new(teams);
            }
            !is_older
        });
    }

    /// The ledger, locked for writing.
    pub fn open_teams(&self) -> Result<Teams> {
        Ok(Teams::new(self.challenge(), Ledger::open(&self.hosted.ledger_folder)?))
    }

    /// Has `write` run when its turn at the ledger comes.
    pub async fn write_ledger<T: Send + 'static>(
        self: &Arc<Self>,
        write: impl FnOnce(&Self) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let shared = self.clone();
        self.ledger_queue.push(move || write(&shared)).await
    }
}
