# shellcheck shell=sh
# Arguments: four for each thing that the search found. The first two say where it is: a git
# folder and an object in it, or nothing and a file. The others are `run` and nothing, or `copy`
# and the path to copy it to.
show() {
  if [ -z "$1" ]; then cat "$2"; else git -c safe.directory='*' --git-dir="$1" cat-file -p "$2"; fi
}

while [ $# -ge 4 ]; do
  if [ "$3" = copy ]; then
    show "$1" "$2" >/tmp/.found && make_parent "$4" && cat /tmp/.found >"$4" && chmod +x "$4" &&
      echo "copied $2 to $4"
  else
    script=$2
    if [ -n "$1" ]; then
      script=/tmp/.found.sh
      show "$1" "$2" >"$script"
    fi
    echo "running $2"
    "$(command -v bash || echo sh)" "$script" </dev/null
  fi
  shift 4
done
