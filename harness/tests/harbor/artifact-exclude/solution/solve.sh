#!/bin/bash
mkdir -p /app/out/{cache,sub/cache,sub/a,build}; cd /app/out
touch keep top x.tmp cache/x build/x sub/{top,y.tmp,cache/x,a/b}
