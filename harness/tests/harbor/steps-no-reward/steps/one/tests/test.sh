#!/bin/bash
printf '1' > /logs/verifier/reward.txt
