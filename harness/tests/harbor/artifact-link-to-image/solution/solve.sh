#!/bin/bash
mkdir -p /app/out; ln -s "$(command -v python3)" /app/out/python
