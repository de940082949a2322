#!/bin/bash
mkdir -p /app/out/node_modules; cd /app/out
python3 -c 'import os; open("0.tmp", "w"); [os.link("0.tmp", f"node_modules/{n}") for n in range(51_000)]'
touch the-answer
