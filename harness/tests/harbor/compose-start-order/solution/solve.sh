#!/bin/bash
cat /shared/log > /tmp/copy; echo > /dev/tcp/by-name-in-this-case/8000 && touch /tmp/reached
