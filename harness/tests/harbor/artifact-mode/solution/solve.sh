#!/bin/bash
mkdir -p /app/out; cd /app; touch -d @1000000000 out/key; touch out/tool token
chmod 600 out/key; chmod 4750 out/tool; chmod 640 token
