#!/bin/bash
set -euo pipefail

# Fixed dates give the same commit ids in every build.
commit() {
  local date="2024-03-$1T12:00:00Z"
  shift
  git add -A
  GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date git commit -q "$@"
}

git init -q -b main /app/repo
cd /app/repo
git config user.name dev
git config user.email dev@example.com

echo 'timeout = 30' >fetcher.conf
echo 'Downloads feeds.' >README
commit 01 -m 'Add the fetcher settings'

git switch -q -c retry-backoff
echo 'retries = 3' >>fetcher.conf
commit 02 -m 'Retry failed downloads'
echo 'backoff = exponential' >>fetcher.conf
commit 03 -m 'Back off between retries'
echo 'max_delay = 600' >>fetcher.conf
commit 04 -m 'Cap the retry delay'
sed -i 's/600/60/' fetcher.conf
commit 05 --amend --no-edit
sed -i 's/= 60/= 90/' fetcher.conf
commit 06 --amend --no-edit

git switch -q -c cache main
echo 'cache = on' >>fetcher.conf
commit 07 -m 'Try caching feeds'

git switch -q main
echo 'Settings are in fetcher.conf.' >>README
commit 08 -m 'Say where the settings are'

git branch -q -D retry-backoff cache
rm -rf .git/logs .git/ORIG_HEAD
