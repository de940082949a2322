#!/bin/bash
set -euo pipefail

cd /app/repo
# An amend keeps the author date, so the committer date tells the versions apart.
tip=$(git fsck --no-progress | awk '$1 == "dangling" && $2 == "commit" { print $3 }' |
  git log --stdin --no-walk=sorted --grep=retry --format=%H | sed -n 1p)
git branch retry-backoff "$tip"
