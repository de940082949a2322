#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /logs/agent/seen)" = "dev dev audio /home/dev /srv image task" ]
[ "$HOSTNAME" = "$(cat /etc/hostname)" ]
[ "$(stat -c %a /logs/agent /logs/verifier /logs/artifacts | sort -u)" = 777 ]
test ! -e /tmp/cmd-ran
test ! -t 0
echo 1 > /logs/verifier/reward.txt
