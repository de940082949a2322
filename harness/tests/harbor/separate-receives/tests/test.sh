#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /srv/new/answer /logs/artifacts/note /opt/out/inner/new)" = $'42\nnote\nnew' ]
[ ! -e /opt/out/stale ]
[ ! -e /tmp/private ]
[ ! -e /solution ]
[ -d /opt/out/empty ]
[ "$(stat -c %a /opt/out /srv/new)" = $'777\n777' ]
echo 1 > /logs/verifier/reward.txt
