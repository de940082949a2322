import gzip
import json
import math
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

errors, hours, durations = Counter(), Counter(), []
for log in Path("/app/logs").iterdir():
    with (gzip.open if log.suffix == ".gz" else open)(log, "rt") as lines:
        for line in lines:
            if not line.endswith("ms\n"):
                continue
            stamp, _, target, status, duration = line.split()
            hours[datetime.fromisoformat(stamp).astimezone(UTC).strftime("%Y-%m-%dT%H")] += 1
            durations.append(int(duration.removesuffix("ms")))
            if status.startswith("5"):
                errors[target.partition("?")[0]] += 1

summary = {
    "requests": len(durations),
    "server_errors": errors.total(),
    "worst_paths": [path for path, _ in errors.most_common(3)],
    "busiest_hour": hours.most_common(1)[0][0],
    "p95_ms": sorted(durations)[math.ceil(len(durations) * 95 / 100) - 1],
}
Path("/app/summary.json").write_text(json.dumps(summary))
