"""Loads the job in the folder argv[1] with Harbor's models, and prints what they found."""

import sys
from pathlib import Path

from harbor.models.job.config import JobConfig
from harbor.models.job.result import JobResult
from harbor.models.trajectories import Trajectory
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult


def load(model, path):
    return model.model_validate_json(path.read_text())


job = Path(sys.argv[1])
load(JobConfig, job / "config.json")
result = load(JobResult, job / "result.json")
print(f"{result.n_total_trials} trials, {result.stats.n_errored_trials} errored")

for path in sorted(job.glob("*/result.json")):
    load(TrialConfig, path.with_name("config.json"))
    trial = load(TrialResult, path)
    reward = trial.verifier_result and trial.verifier_result.rewards["reward"]
    steps = [step.step_name for step in trial.step_results or []]
    error = trial.exception_info and trial.exception_info.exception_type
    trajectories = [load(Trajectory, file) for file in path.parent.rglob("trajectory.json")]
    print(
        f"{trial.task_name}: reward {reward}, steps {steps}, error {error},",
        f"trajectory {bool(trajectories)}",
    )
