import json
import subprocess

import pytest

OLD_MAIN = "311ab30e1dc8ae188118c32d94171d94af211e38"
BULK_DISCOUNT = "391cb87ad197c3a077fad00e00a10139c3952130"
MERGE = "refs/heads/main"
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


def test_history():
    assert sorted(git("rev-parse", f"{MERGE}^@").split()) == sorted([OLD_MAIN, BULK_DISCOUNT])


def test_work_is_committed():
    assert git("symbolic-ref", "HEAD") == MERGE
    assert git("status", "--porcelain", "--untracked-files=no") == ""


def test_files_without_conflicts_survive():
    for parent, name in [(OLD_MAIN, "SHIPPING.md"), (BULK_DISCOUNT, "DISCOUNTS.md")]:
        assert git("rev-parse", f"{MERGE}:{name}") == git("rev-parse", f"{parent}:{name}")


def test_changelog():
    lines = git("cat-file", "blob", f"{MERGE}:CHANGELOG.md").splitlines()
    assert lines.count("- Price an order.") == 1
    assert lines.count("- Take 15% off a dozen or more.") == 1
    assert lines.count("- Charge shipping on small orders.") == 1
    assert not [
        line for line in lines if line.startswith(("<<<<<<<", "|||||||", "=======", ">>>>>>>"))
    ]


def test_pricing():
    totals = {
        (100, 1): 595,
        (100, 11): 1595,
        (100, 12): 1515,
        (4999, 1): 5494,
        (5000, 1): 5000,
        (450, 12): 5085,  # the discount takes the order below free shipping
        (777, 13): 8586,
    }
    source = git("cat-file", "blob", f"{MERGE}:pricing.py")
    driver = f"{source}\nprint([total(*order) for order in {list(totals)}])"
    output = as_nobody("python3", "-c", "import sys; exec(sys.stdin.read(), {})", stdin=driver)
    assert json.loads(output) == list(totals.values())
