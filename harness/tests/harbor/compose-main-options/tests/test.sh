#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(hostname)" = box ]
getent hosts box
getent hosts extra.test | grep 192.0.2.7
grep ' /scratch tmpfs' /proc/mounts
[ "$(ulimit -n)" = 777 ]
[ "$(df --output=size -BM /dev/shm | tail -1 | tr -d ' ')" = 96M ]
[ "$(cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes)" = $((300 << 20)) ]
grep -E '^CapEff:\s0+2$' /proc/self/status
[ "$(cat /built)" = 'a$b' ]
[ "$BOTH" = task ]
echo 1 > /logs/verifier/reward.txt
