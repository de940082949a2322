"""Record about 30 MB of output, with the real failures far from its head and its tail."""

import gzip
import random
from pathlib import Path

CHECKS = 400_000
SUITES = ["storage", "network", "parser", "billing", "search"]

rng = random.Random(31415)
broken = set(rng.sample(range(CHECKS * 2 // 5, CHECKS * 3 // 5), 6))
lines = []
for n in range(CHECKS):
    failures = 3 if n in broken else rng.randint(1, 2) if rng.random() < 0.01 else 0
    for attempt in range(1, min(failures + 1, 3) + 1):
        result = "FAIL" if attempt <= failures else "PASS"
        lines.append(
            f"[worker {n % 8}] check-{n:06} suite={SUITES[n % 5]} attempt={attempt} "
            f"result={result} elapsed={n % 97}ms\n"
        )
Path("/opt/checks.gz").write_bytes(gzip.compress("".join(lines).encode(), 1, mtime=0))

command = Path("/usr/local/bin/replay-checks")
command.write_text("#!/bin/sh\nexec gzip -dc /opt/checks.gz\n")
command.chmod(0o755)
