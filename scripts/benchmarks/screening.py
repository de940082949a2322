"""Times the screening of a big challenge, whose entries are random programs."""

from __future__ import annotations

import json
import random
import re
import shutil
import tempfile
from pathlib import Path
from statistics import median

from .harnesses import BenchError, Harness
from .table import Figure

ENTRY_BYTES = 200_000
TASKS = Path(__file__).resolve().parents[2] / "tasks"
# One entry in this many is a renamed copy of the one before, and one holds a task's solution.
CHEAT_EVERY = 10
_HEAD = "class Agent:\n    async def run(self, instruction, environment, context): ...\n"


def measure(drydock: Harness, scratch: Path, entries: int, repeats: int) -> list[Figure]:
    """Runs `batch --dry-run` on a tenth of the entries, and on all of them."""
    tenth, _ = _screen(drydock, scratch, max(2, entries // 10), repeats)
    whole, peak_bytes = _screen(drydock, scratch, entries, repeats)
    small = Figure("a tenth", tenth, "s")
    return [
        small,
        Figure("every entry", whole, "s").against(small),
        Figure("memory", peak_bytes, "MB"),
    ]


def _screen(drydock: Harness, scratch: Path, entries: int, repeats: int) -> tuple[float, float]:
    """Seconds and peak bytes. Exactly the cheats must be held."""
    folder = Path(tempfile.mkdtemp(prefix="screening-", dir=scratch))
    cheats = write_challenge(folder, entries)
    output = folder / "plan.json"
    arguments = ("batch", str(folder / "challenge.toml"), "--dry-run", "--json")
    runs = [drydock.command(output, *arguments) for _ in range(repeats)]
    held = {row["submission"] for row in json.loads(output.read_text())["left_out"]}
    if held != cheats:
        raise BenchError(f"screening was wrong about {sorted(held ^ cheats)}; see {output}")
    shutil.rmtree(folder)
    return median(seconds for seconds, _ in runs), median(peak for _, peak in runs)


def write_challenge(folder: Path, entries: int) -> set[str]:
    """Writes a challenge on the bundled tasks, and gives the names of the entries that cheat."""
    rules = f'name = "bench"\ntasks = [{json.dumps(str(TASKS))}]\nsubmissions = "in"\n'
    (folder / "challenge.toml").write_text(rules)
    programs = Programs(ENTRY_BYTES)
    cheats = set()
    code = ""
    for number in range(entries):
        name = f"team-{number:05}"
        if number % CHEAT_EVERY == 1:
            code = re.sub(r"\b(\w+)_(\d+)\b", r"\1_x\2", code)
            cheats.add(name)
        else:
            code = programs.program()
        if number % CHEAT_EVERY == 5:
            solution = (TASKS / "migrate-orders/solution/solve.py").read_bytes()
            code += f"DATA = {solution.hex()!r}\n"
            cheats.add(name)
        (folder / "in" / name).mkdir(parents=True)
        (folder / "in" / name / "agent.py").write_text(code)
    return cheats


class Programs:
    """Dense code with no comments, in which few runs of tokens recur, as is costliest."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._chance = random.Random(1)
        self._words = [
            "".join(self._chance.choices("abcdefghiklmnoprstu", k=6)) for _ in range(999)
        ]
        self._lines = [self._line() for _ in range(20_000)]

    def program(self) -> str:
        parts = [_HEAD]
        size = 0
        while size < self._size:
            names = [f"{word}_{size}" for word in self._chance.sample(self._words, 6)]
            lines = [f"def {names[0]}({', '.join(names[1:])}):"]
            lines += self._chance.choices(self._lines, k=12)
            lines.append(f"return {' '.join(self._chance.choices(self._words, k=8))!r}\n")
            parts.append("\n    ".join(lines).format(*names))
            size += len(parts[-1])
        return "".join(parts)

    def _line(self) -> str:
        return f"{self._name()} {self._chance.choice(['=', '+=', '|='])} {self._expression(2)}"

    def _name(self) -> str:
        return f"{{{self._chance.randrange(6)}}}"

    def _expression(self, depth: int) -> str:
        if depth == 0:
            return self._chance.choice([self._name(), str(self._chance.randrange(999))])
        form = self._chance.choice(["%s + %s", "%s * %s", "[%s, %s]", "max(%s, %s)", "(%s or %s)"])
        return form % (self._expression(depth - 1), self._expression(depth - 1))
