#!/bin/bash
if [ "$LEVEL $(cat /tmp/out)" = "easy ok" ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
