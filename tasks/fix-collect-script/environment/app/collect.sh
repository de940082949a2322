#!/bin/bash
# Usage: collect.sh SOURCE DEST
source=$1
dest=$2
count=0

for file in $(find $source -name *.log); do
  relative=${file#$source/}
  mkdir -p $dest/$(dirname $relative)
  cp $file $dest/$relative
  count=$((count + 1))
done

echo "copied $count"
