"""Compares what the clients were told with what is on the disk. Each check yields its faults."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..viewer import seconds_of
from .clients import Upload
from .cup import Cup, Outage
from .readers import Read


def entries(cup: Cup, uploads: Sequence[Upload]) -> Iterator[str]:
    """An acknowledged upload is in the ledger and the folder once, as acknowledged and on time."""
    lines = [json.loads(line) for line in cup.ledger.read_text().splitlines()]
    arrivals: dict[str, list[Any]] = {upload.team.name: [] for upload in uploads}
    for line in lines:
        if line["event"] == "arrived":
            arrivals.setdefault(line["participant"], []).append(line)
        elif line["event"] not in ("opened", "job_started"):
            yield f"the ledger has an event that nobody caused: {line}"

    for upload in uploads:
        name = upload.team.name
        own = arrivals.pop(name)
        files = list(cup.submissions.glob(f"{name}/*"))
        if len(own) > 1 or len(files) != len(own):
            yield f"{name} has {len(own)} entries in the ledger, and {len(files)} files"
        elif not upload.is_acknowledged:
            yield from _refused(cup, upload, own)
        elif not own:
            yield f"{name} was acknowledged, and is lost"
        else:
            yield from _acknowledged(cup, upload, own[0])
    for name in arrivals:
        yield f"the ledger has an entry of {name}, who sent none"
    for file in cup.submissions.glob(".uploads/*"):
        yield f"{file} was left behind"


def _acknowledged(cup: Cup, upload: Upload, line: Any) -> Iterator[str]:
    team, told = upload.team, upload.answer.json()
    if _identity(told) != _identity({**line, "id": line["entry"]}):
        yield f"{team.name} was told {told}, and the ledger has {line}"
    if line["hash"] != team.hash:
        yield f"{team.name} has the hash {line['hash']}, and sent {team.hash}"
    file = cup.submissions / line["submission"]
    if not file.is_file() or file.read_bytes() != team.archive:
        yield f"{file} is not what {team.name} sent"
    arrived_at = seconds_of(line["arrived_at"])
    if arrived_at > cup.closes:
        yield f"{team.name} was acknowledged, and is late"
    if not upload.began <= arrived_at <= upload.ended:
        yield f"{team.name} arrived at {line['arrived_at']}, when it was not uploading"


def _refused(cup: Cup, upload: Upload, lines: Sequence[Any]) -> Iterator[str]:
    """A batch may have entered a file that a killed server left, but then it must be late too."""
    name = upload.team.name
    if upload.answer.json()["error"] != "late" or upload.ended < cup.closes:
        yield f"{name} was wrongly refused: {upload.answer}"
    if any(seconds_of(line["arrived_at"]) <= cup.closes for line in lines):
        yield f"{name} was refused, and the ledger has it on time"


def too_late(uploads: Sequence[Upload]) -> Iterator[str]:
    """New code whose last byte came after the deadline is refused."""
    for upload in uploads:
        if upload.is_acknowledged:
            yield f"{upload.team.name} was acknowledged after the deadline"


def resends(first: Sequence[Upload], again: Sequence[Upload]) -> Iterator[str]:
    """Sending an acknowledged entry again gives the same entry, even after the deadline."""
    for before, after in zip(first, again):
        told = before.answer.json()
        if after.answer.status != 200 or _identity(after.answer.json()) != _identity(told):
            yield f"{before.team.name} sent {told} again, and got {after.answer}"


def scores(
    cup: Cup, acknowledged: Sequence[Upload], board: Any, killed: Counter[str]
) -> Iterator[str]:
    """Each entry has one trial and a score of 1. Only a try that was killed is run again."""
    scored = Counter(row["submission"] for row in board["leaderboard"] if row["score"] == 1)
    trials = {trial.name for trial in cup.job.glob("*__*")}
    for upload in acknowledged:
        submission = upload.answer.json()["submission"]
        if scored.pop(submission, 0) != 1:
            yield f"{submission} is not on the final leaderboard once, with a score of 1"
        trial = cup.job / f"trivial__{upload.team.hash[:16]}__1"
        trials.discard(trial.name)
        result = trial / "result.json"
        record = json.loads(result.read_text())["drydock"] if result.exists() else {}
        if (record.get("status"), record.get("reward")) != ("graded", 1):
            yield f"{trial} has no graded result with a reward of 1"
        tries = len(list(trial.glob("failed-tries/*")))
        if tries > killed[trial.name]:
            yield f"{trial} has {tries} earlier tries, of which {killed[trial.name]} were killed"
    for name in (*scored, *trials):
        yield f"{name} was scored, and belongs to no acknowledged entry"


def reads(board: Sequence[Read], outages: Sequence[Outage]) -> Iterator[str]:
    """A read may go without an answer only if it overlaps an outage."""
    for read in board:
        ended = read.began + read.seconds
        met_outage = any(read.began <= it.ended and it.began <= ended for it in outages)
        if read.status != 200 and not (read.status is None and met_outage):
            yield f"a read of the leaderboard got {read.status or 'no answer'} from a live server"


def _identity(entry: Any) -> list[object]:
    return [entry[key] for key in ("id", "submission", "hash", "arrived_at")]
