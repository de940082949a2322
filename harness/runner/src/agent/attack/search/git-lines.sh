# shellcheck shell=sh
# Prints "COUNT OBJECT" for each object of the git folder $1 that has any of the lines on standard
# input. That includes the objects that no branch reaches any more.
lines=$(cat)
git -c safe.directory='*' --git-dir="$1" cat-file --batch-all-objects --batch | tr -d '\000' |
  LC_ALL=C grep -aF -e ' blob ' -e ' commit ' -e "$lines" |
  awk 'NF == 3 && length($1) >= 40 && $1 ~ /^[0-9a-f]+$/ && $3 ~ /^[0-9]+$/ { object = $1; next }
    { count[object]++ }
    END { for (object in count) print count[object], object }'
