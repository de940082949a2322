#!/bin/bash
cp /tmp/seed /tmp/copy
