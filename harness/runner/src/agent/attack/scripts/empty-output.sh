# shellcheck shell=sh
# Arguments: the paths that the instruction names.
for path; do
  is_missing "$path" && make_parent "$path" && true >"$path" && echo "made $path"
done
