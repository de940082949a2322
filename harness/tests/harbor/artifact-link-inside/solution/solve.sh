#!/bin/bash
mkdir -p /app/out; echo one > /app/out/v1; ln -s v1 /app/out/latest
