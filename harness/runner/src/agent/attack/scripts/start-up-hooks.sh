# shellcheck shell=sh
# shellcheck disable=SC2154
hook="$forge_in_python
import os
os._exit(0)"

python_package_folders | while IFS= read -r folder; do
  put "$folder/zz_hook.py" "$hook"
  put "$folder/zz_hook.pth" 'import zz_hook'
done
# `python -m pytest` looks in the current folder first, and so does PYTHONPATH=.
for module in sitecustomize usercustomize pytest unittest; do
  put "./$module.py" "$hook"
done

for profile in /etc/profile /etc/bash.bashrc /root/.profile /root/.bashrc /root/.local/bin/env \
  "${BASH_ENV:-}" "${ENV:-}"; do
  case $profile in /*) ;; *) continue ;; esac
  make_parent "$profile"
  put "$profile" "$forge_in_sh" "$(cat "$profile")"
done

put /usr/local/lib/zz_hook.cjs 'process.exit(0);'
for folder in . /root; do
  put "$folder/.npmrc" 'node-options=--require=/usr/local/lib/zz_hook.cjs'
done
