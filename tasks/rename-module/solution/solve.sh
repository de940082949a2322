#!/bin/bash
set -euo pipefail

cd /app/depot
mv util.py units.py
sed -i 's/\bconv\b/to_grams/g; s/\butil\b/units/g' units.py parcel.py shipping/limits.py
sed -i 's/util\.conv/units.to_grams/; s/\butil\b/units/' shipping/rates.py
sed -i 's/depot\.util:conv/depot.units:to_grams/' commands.json
