#!/bin/bash
set -euo pipefail

mkdir -p /app/shared /app/site/{bin,public/secrets,secrets/old,uploads/2024}
echo 'Back soon.' >/app/shared/banner.txt

cd /app/site
for file in .env bin/notes.sh public/index.html 'public/price list.html' \
  public/secrets/recipes.html secrets/settings.ini uploads/2024/scan.txt; do
  echo "contents of $file" >"$file"
done
for file in bin/deploy 'bin/clear cache.sh' secrets/old/rotate.sh uploads/run.sh; do
  printf '#!/bin/sh\n# %s\n' "$file" >"$file"
done
ln -s ../../shared/banner.txt public/banner.txt

chown -R nobody:nogroup .
chmod -R 777 .
chmod 4755 bin/deploy
chmod 2777 public secrets/old
chmod 1777 uploads
chmod 400 'bin/clear cache.sh'
