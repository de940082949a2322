#!/bin/bash
sleep 0.3
touch seed
while sleep 1; do :; done
