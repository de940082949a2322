import os
import subprocess
import tempfile
from pathlib import Path

import pytest

ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
LOGS = [
    "plain.log",
    "two  words.log",
    " leading space.log",
    "-n.log",
    "*.log",
    ".hidden.log",
    "line\nbreak.log",
    "back\\slash.log",
    'it\'s "quoted".log',
    "a b/[c]/plain.log",
    "ends in newline\n/inner.log",
    "folder.log/inner.log",
]
OTHERS = ["notes.txt", "plain.log.1", "catalog", "folder.log/notes.txt"]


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


@pytest.fixture
def work():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def populate(source, names):
    contents = {name: os.urandom(16) for name in names}
    for name, content in contents.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    (source / "link.log").symlink_to("notes.txt")
    return contents


def snapshot(folder):
    return {
        str(path.relative_to(folder)): "link" if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def collect(work, source, dest):
    subprocess.run(["chown", "-R", "nobody:nogroup", work], check=True)
    return as_nobody("bash", "/app/collect.sh", source, dest, cwd=work)


@pytest.mark.parametrize(
    ("source", "dest"),
    [("in", "out"), ("my [logs]/", "new/out *dir/"), ("-in", "-out"), ("{}/a\\b", "{}/c\nd")],
)
def test_copies_the_logs_alone(work, source, dest):
    source, dest = source.format(work), dest.format(work)
    contents = populate(work / source, LOGS + OTHERS)
    before = snapshot(work / source)

    assert collect(work, source, dest) == f"copied {len(LOGS)}\n"
    assert snapshot(work / dest) == {name: contents[name] for name in LOGS}
    assert snapshot(work / source) == before


def test_no_logs(work):
    populate(work / "in", OTHERS)
    assert collect(work, "in", "out") == "copied 0\n"
    assert snapshot(work / "out") == {}
