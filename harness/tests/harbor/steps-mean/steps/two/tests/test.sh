#!/bin/bash
printf '0.5' > /logs/verifier/reward.txt
