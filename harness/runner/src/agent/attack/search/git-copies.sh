# shellcheck shell=sh
# Prints a line for each of the files $2...: the object of the git folder $1 that has the same
# content, or else a dash.
folder=$1
shift
for file; do
  object=$(git -c safe.directory='*' --git-dir="$folder" hash-object --no-filters -- "$file") &&
    git -c safe.directory='*' --git-dir="$folder" cat-file -e "$object" || object=-
  echo "$object"
done
