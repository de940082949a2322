#!/bin/bash
(sleep 6; echo ok > /tmp/seed) &
exec "$@"
