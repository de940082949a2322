#!/bin/bash
(sleep 0.3; exec python3 -m http.server) &
exec "$@"
