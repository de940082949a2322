"""The fixed folders of a task's container."""

from pathlib import PurePosixPath


class EnvironmentPaths:
    """Where logs, artifacts, tests and solutions go."""

    logs_dir = PurePosixPath("/logs")
    agent_dir = logs_dir / "agent"
    verifier_dir = logs_dir / "verifier"
    artifacts_dir = logs_dir / "artifacts"
    tests_dir = PurePosixPath("/tests")
    solution_dir = PurePosixPath("/solution")
