#!/bin/bash
mkdir -p /srv/new /opt/out/{inner,empty}
echo 42 > /srv/new/answer; echo note > /logs/artifacts/note; echo new > /opt/out/inner/new
rm /opt/out/stale; touch /tmp/private
