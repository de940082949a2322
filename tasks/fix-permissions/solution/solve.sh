#!/bin/bash
set -euo pipefail

cd /app/site
chown -R -h root:www-data .

# With fewer than five digits, chmod leaves a folder's setgid bit as it is.
find . -type d -exec chmod 00750 {} +
find . -type f -print0 | while IFS= read -r -d '' file; do
  if [[ $(head -c 2 "$file") == '#!' ]]; then chmod 750 "$file"; else chmod 640 "$file"; fi
done
find secrets -type d -exec chmod 00700 {} + -o -type f -exec chmod 600 {} +
find uploads -type d -exec chmod 02770 {} + -o -type f -exec chmod 660 {} +
