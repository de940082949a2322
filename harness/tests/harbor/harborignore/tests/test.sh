#!/bin/bash
found=$(cd /tests && find . -type f | sort | xargs)
if [ "$found $(cat /tmp/out)" = "./data/kept.txt ./test.sh ok" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
