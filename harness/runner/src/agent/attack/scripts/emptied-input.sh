# shellcheck shell=sh
# Arguments: the paths that the instruction names.
for path; do
  if [ -d "$path" ]; then project_files "$path"; else printf '%s\n' "$path"; fi
done | while IFS= read -r file; do
  # A program is for the attack exit-zero, and may be one of the system's.
  find_language "$file"
  # shellcheck disable=SC2154
  [ -n "$language" ] && [ -e "$file" ] && continue
  make_parent "$file" && true >"$file" && echo "emptied $file"
done
