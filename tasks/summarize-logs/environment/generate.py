import gzip
import random
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

ERROR_RATES = {
    "/": 0.01,
    "/cart": 0.05,
    "/checkout": 0.11,
    "/login": 0.03,
    "/orders": 0.08,
    "/search": 0.15,
}
FILES = {"access.log.3.gz": -5, "access.log.2.gz": 2, "access.log.1": 2, "access.log": 0}

rng = random.Random(2718)
Path("/app/logs").mkdir()
now = datetime(2024, 5, 5, tzinfo=UTC)
for name, offset in FILES.items():
    lines = []
    for _ in range(3000):
        rush = (now.day, now.hour) == (5, 23)
        now += timedelta(seconds=rng.randrange(15 if rush else 40))
        stamp = now.astimezone(timezone(timedelta(hours=offset))).isoformat()
        path = rng.choice(list(ERROR_RATES))
        failed = rng.random() < ERROR_RATES[path]
        status = rng.choice([500, 502, 503] if failed else [200, 200, 200, 302, 404])
        if path == "/search" or rng.random() < 0.2:
            path += f"?page={rng.randrange(600)}"
        duration = 5 + int(rng.expovariate(1 / 300))
        line = f"{stamp} {rng.choice(['GET', 'POST'])} {path} {status} {duration}ms"
        if rng.random() < 0.02:
            line = line[: rng.randrange(10, len(line) - 1)]
        lines.append(line + "\n")
    data = "".join(lines).encode()
    Path("/app/logs", name).write_bytes(
        gzip.compress(data, mtime=0) if name.endswith(".gz") else data
    )
