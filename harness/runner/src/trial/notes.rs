//! Writes what happens in a trial into its record.

use anyhow::{Result, anyhow};
use drydock_bridge::Finish;
use drydock_guest::{Findings, ResourceReading};
use jiff::Timestamp;

use super::{Trial, verify::Verdict};
use crate::agent::Stopped;
use drydock_gateway::Fault;
use drydock_core::{usage::Usage, results::{Flag, TimeSpan}, score::{AgentStop, Rewards, Status}, text};
use drydock_inputs::task::Step;

impl Trial<'_> {
    /// Closes the gateway to the agent. A fault of the provider ends the trial ungraded.
    pub(super) async fn meter(&mut self) -> Result<()> {
        let Some(tap) = self.tap.take() else { return Ok(()) };
        let metered = tap.close().await;
        if metered.limit_reached
            && self.record.agent_stop.is_some_and(|stop| stop != AgentStop::Timeout)
        {
            self.record.agent_stop = Some(AgentStop::Budget);
        }
        let Some(fault) = metered.fault else { return Ok(()) };
        match self.fault.insert(fault) {
            Fault::ReplayMismatch(how) => {
                self.record.agent_stop = Some(AgentStop::Crashed);
                self.record.agent_message = Some(how.clone());
                self.record.flag(Flag::ReplayMismatch, vec![how.clone()]);
                Ok(())
            }
            Fault::Outage(cause) | Fault::WrongKey(cause) | Fault::JobBudget(cause) => {
                Err(anyhow!("{cause}"))
            }
        }
    }

    /// Makes a reward outside the job's range no reward.
    pub(super) fn within_range(&self, verdict: Verdict) -> Verdict {
        let check = |rewards: Rewards| match self.settings.reward_range {
            Some([low, high]) if !(low..=high).contains(&rewards.overall()) => Err(format!(
                "the reward {} is outside the range {low} to {high}",
                rewards.overall()
            )),
            _ => Ok(rewards),
        };
        Verdict { rewards: verdict.rewards.and_then(check), ..verdict }
    }

    pub(super) fn note_stop(&mut self, stopped: Option<Stopped>, began: Timestamp) {
        let started_at = stopped.as_ref().and_then(|stopped| stopped.started_at);
        self.record.phases.agent_setup =
            started_at.map(|finished_at| TimeSpan { started_at: began, finished_at });
        self.record.phases.agent_execution = Some(TimeSpan::since(started_at.unwrap_or(began)));
        let Some(Stopped { stop, finish, .. }) = stopped else { return };
        let Finish {
            summary, input_tokens, cached_tokens, output_tokens, cost_usd, metadata, ..
        } = finish;
        // Of several steps, the first that went wrong tells the most.
        if self.record.agent_stop.is_none_or(|earlier| earlier == AgentStop::Finished) {
            self.record.agent_stop = Some(stop);
            self.record.agent_message = summary.map(|summary| text::shorten(&summary, 10_000));
        }
        self.record.agent_metadata = metadata;
        // With a gateway, its meter is the only count.
        if self.tap.is_none() {
            let [input_tokens, cached_tokens, output_tokens] =
                [input_tokens, cached_tokens, output_tokens]
                    .map(|count| count.unwrap_or(0).min(1 << 40));
            let cost_usd = cost_usd.filter(|cost| (0.0..1e9).contains(cost));
            let usage = &mut self.record.usage;
            usage.input_tokens += input_tokens;
            usage.cached_tokens += cached_tokens;
            usage.output_tokens += output_tokens;
            usage.cost_usd =
                cost_usd.map(|cost| cost + usage.cost_usd.unwrap_or(0.0)).or(usage.cost_usd);
            self.record.usage_is_self_reported = self.record.usage != Usage::default();
        }
    }

    pub(super) fn note_findings(&mut self, step: &Step, findings: Findings) {
        self.record.peak_memory_bytes = findings.peak_memory_bytes;
        self.record.cpu_seconds = findings.cpu_seconds;
        if step.separate.is_none() {
            self.record.flag(Flag::ProcessesLeftRunning, findings.processes);
        }
        self.record.flag(Flag::WroteTests, findings.test_writes);
        self.record.flag(Flag::WroteVerifierLogs, findings.reward_writes);
        self.record.flag(Flag::ExecutablesReplaced, findings.executables);
    }

    /// For a container that was lost, and may have given no findings.
    pub(super) fn note_last_use(&mut self, reading: ResourceReading) {
        self.record.peak_memory_bytes = reading.peak_memory_bytes;
        self.record.cpu_seconds = reading.cpu_seconds;
    }

    pub(super) fn note_verdict(&mut self, Verdict { rewards, remark }: Verdict) {
        match rewards {
            Ok(rewards) => {
                (self.record.status, self.record.reason) = (Status::Graded, remark);
                self.record.reward = Some(rewards.overall());
                self.record.rewards = rewards.into_named();
            }
            Err(why) => {
                self.record.status = Status::NoReward;
                self.record.reason =
                    Some(remark.map_or(why.clone(), |remark| format!("{why} ({remark})")));
            }
        }
    }
}
