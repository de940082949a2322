#!/bin/bash
cp /logs/agent/from-writer /tmp/copy
