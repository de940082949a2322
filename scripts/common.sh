# shellcheck shell=bash
# Sourced by every script here: strict mode, the repository's root as working directory, messages.
set -euo pipefail
CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.."

# A new rustup is not on the PATH until the next login, and dockerd may be in an sbin folder.
# What scripts/setup put in .tools stands in for versions that are too old, and so comes first.
export PATH="$PWD/.tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin"

step() { printf '\n==> %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

fail() {
  printf 'error: %s\n' "$1" >&2
  shift
  (($# == 0)) || printf '  %s\n' "$@" >&2
  exit 1
}

# Prints the calling script's opening comment, and exits with code $1.
usage() {
  sed -n '/^# shellcheck/q; 2,$s/^# \{0,1\}//p' "scripts/${0##*/}" >&$(($1 ? 2 : 1))
  exit "$1"
}

takes_no_arguments() {
  case ${1-} in
    '') ;;
    -h | --help) usage 0 ;;
    *) usage 2 ;;
  esac
}

# Whether the virtual environment $1 holds the pins in the file $2.
is_current() { cmp -s "$2" "$1/requirements.txt" && "$1/bin/python" -c '' 2>/dev/null; }

# Makes the virtual environment $1 from the pins in $2, with the Python $3. Further arguments go to pip.
make_venv() {
  "$3" -m venv --clear "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2" "${@:4}"
  # The copy of the pins is made last, so an install that was cut short is done again.
  cp "$2" "$1/requirements.txt"
}
