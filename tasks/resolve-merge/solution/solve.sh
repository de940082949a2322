#!/bin/bash
set -euo pipefail

cd /app/repo
git merge bulk-discount || test -f .git/MERGE_HEAD

sed -i '/^<<<<<<<\|^=======\|^>>>>>>>/d' CHANGELOG.md
{
  git show bulk-discount:pricing.py | sed '$d'
  git show main:pricing.py | tail -n 2
} >pricing.py
git commit -a --no-edit
