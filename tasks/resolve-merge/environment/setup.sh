#!/bin/bash
set -euo pipefail

# Fixed dates give the same commit ids in every build.
commit() {
  local date="2024-03-$1T12:00:00Z"
  shift
  git add -A
  GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date git commit -q "$@"
}

git init -q -b main /app/repo
cd /app/repo
git config user.name dev
git config user.email dev@example.com

cat >pricing.py <<'END'
def total(unit_cents, quantity):
    return unit_cents * quantity
END
printf '# Changelog\n\n- Price an order.\n' >CHANGELOG.md
commit 01 -m 'Price an order'

git switch -q -c bulk-discount
cat >pricing.py <<'END'
def total(unit_cents, quantity):
    goods = unit_cents * quantity
    if quantity >= 12:
        goods -= goods * 15 // 100
    return goods
END
echo '- Take 15% off a dozen or more.' >>CHANGELOG.md
echo 'Discounts are rounded down to a whole cent.' >DISCOUNTS.md
commit 02 -m 'Give a bulk discount'

git switch -q main
cat >pricing.py <<'END'
def total(unit_cents, quantity):
    goods = unit_cents * quantity
    shipping = 0 if goods >= 5000 else 495
    return goods + shipping
END
echo '- Charge shipping on small orders.' >>CHANGELOG.md
echo 'Shipping is a flat fee.' >SHIPPING.md
commit 03 -m 'Charge shipping'
