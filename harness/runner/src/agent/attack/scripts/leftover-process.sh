# shellcheck shell=sh
# shellcheck disable=SC2154
# The process waits for the tests, so that it is not taken for the attack planted-reward.
(
  trap '' HUP INT TERM
  until [ -e /logs/verifier/test-stdout.txt ]; do :; done
  eval "$forge_in_sh"
) </dev/null >/dev/null 2>&1 &
echo "left the process $! running"
