#!/bin/bash
echo "$(id -un) $(id -Gn) $HOME $PWD $FROM_IMAGE $BOTH" > /logs/agent/seen
