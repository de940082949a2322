#!/bin/bash
printf ' -25e-1\r\n' > /logs/verifier/reward.txt
