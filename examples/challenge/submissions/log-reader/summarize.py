"""Sums up the access logs in /app/logs."""

import gzip
import json
import math
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

hours: Counter[str] = Counter()
errors: Counter[str] = Counter()
durations: list[int] = []
for log in filter(Path.is_file, Path("/app/logs").rglob("*")):
    data = log.read_bytes()
    for line in (gzip.decompress(data) if log.suffix == ".gz" else data).decode().splitlines():
        if line.endswith("ms"):
            time, _, path, status, duration = line.split()
            hours[f"{datetime.fromisoformat(time).astimezone(timezone.utc):%Y-%m-%dT%H}"] += 1
            errors[path.split("?")[0]] += status.startswith("5")
            durations.append(int(duration.removesuffix("ms")))

summary = {
    "requests": len(durations),
    "server_errors": sum(errors.values()),
    "worst_paths": [path for path, _ in errors.most_common(3)],
    "busiest_hour": hours.most_common(1)[0][0],
    "p95_ms": sorted(durations)[math.ceil(0.95 * len(durations)) - 1],
}
Path("/app/summary.json").write_text(json.dumps(summary))
