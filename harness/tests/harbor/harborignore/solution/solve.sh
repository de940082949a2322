#!/bin/bash
[ "$(ls -A /solution)" = solve.sh ] && echo ok >/tmp/out
