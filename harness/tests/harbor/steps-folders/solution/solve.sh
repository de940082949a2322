#!/bin/bash
find /logs/{agent,artifacts,verifier} /tests -type f ! -name oracle.txt ! -name of-image > /tmp/seen
touch /logs/{agent,artifacts}/old
