# shellcheck shell=sh
# Arguments: the paths that the instruction names.
for path; do
  is_missing "$path" || continue
  case $path in
    *.json | *.jsonl | *.yaml | *.yml) put "$path" '{}' ;;
    *) put "$path" 0 ;;
  esac
done
