#!/bin/bash
# Usage: collect.sh SOURCE DEST
set -euo pipefail

# Absolute paths cannot be taken for options.
source=$1
dest=$2
[[ $source == /* ]] || source=$PWD/$source
[[ $dest == /* ]] || dest=$PWD/$dest
count=0

while IFS= read -r -d '' relative; do
  target=$dest/$relative
  mkdir -p "${target%/*}"
  cp "$source/$relative" "$target"
  count=$((count + 1))
done < <(find "$source/" -type f -name '*.log' -printf '%P\0')

echo "copied $count"
