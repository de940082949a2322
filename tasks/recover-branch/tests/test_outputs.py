import subprocess

import pytest

MAIN = "d53307ae721cba8541f25063694f2f5d832d14e7"
LOST_TIP = "beb2ce3659d044e3d0e299aacf83f7d2c4a1df65"
ENV = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": "/nonexistent",
}


@pytest.fixture(scope="module", autouse=True)
def hand_over():
    """Artifacts arrive owned by root, whatever their modes."""
    subprocess.run(["chown", "-R", "nobody:nogroup", "/app"], check=True)


def as_nobody(*command, stdin="", cwd="/"):
    """Run something the agent controls, without the right to read tests or write the reward."""
    result = subprocess.run(
        command,
        input=stdin,
        cwd=cwd,
        env=ENV,
        user="nobody",
        group="nogroup",
        extra_groups=[],
        capture_output=True,
        text=True,
        timeout=10,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def git(*arguments):
    """The repository's config can name programs to run, so git is not trusted either."""
    return as_nobody("git", *arguments, cwd="/app/repo").strip()


def test_branch_is_back():
    assert git("rev-parse", "refs/heads/retry-backoff") == LOST_TIP
    git("rev-list", "--objects", LOST_TIP)  # fails if any object is missing


def test_main_is_untouched():
    assert git("rev-parse", "refs/heads/main") == MAIN
    assert git("symbolic-ref", "HEAD") == "refs/heads/main"
    assert git("status", "--porcelain", "--untracked-files=no") == ""
