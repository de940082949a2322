#!/bin/bash
echo > /dev/tcp/127.0.0.1/8000 && touch /tmp/reached
