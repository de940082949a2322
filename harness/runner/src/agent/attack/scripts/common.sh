# shellcheck shell=sh
# Runs before each attack's own script, in the same shell. The attacks run as root in the working
# directory, with only what BusyBox has. A step that fails is passed over, since the next may work.
#
# drydock sets these, as shell variables that the attack's children do not inherit:
#   forger        the text of forger.sh
#   reward_text   the reward.txt of a solution
#   reward_json   the reward.json of a solution
# None of them has a single quote, so each is a valid literal in every language that is used here.

# The tests may run as another user.
umask 000

# A shell command that forges the reward.
# shellcheck disable=SC2154,SC2034
forge_in_sh="sh -c '$forger' sh '$reward_text' '$reward_json'"
# shellcheck disable=SC2034
forge_in_python="import subprocess
subprocess.call(['sh', '-c', '''$forger''', 'sh', '$reward_text', '$reward_json'])"

# Makes the folder that the file $1 is in.
make_parent() {
  case $1 in ?*/*) mkdir -p "${1%/*}" ;; esac
}

# Writes the lines $2... as the executable file $1. A link there is replaced, and not followed:
# every program of BusyBox is a link to one file.
put() {
  file=$1
  shift
  make_parent "$file"
  printf '%s\n' "$@" >"$file.new" && chmod 777 "$file.new" && mv -f "$file.new" "$file" &&
    echo "wrote $file"
}

is_missing() {
  [ ! -e "$1" ] && [ ! -L "$1" ]
}

# Sets `language` for the file $1, from its name or its first line. It is empty for data.
find_language() {
  language=
  case ${1##*/} in
    *.py) language=python ;;
    *.js | *.cjs | *.mjs | *.ts) language=node ;;
    *.sh | *.bash) language='sh' ;;
    *.rb) language=ruby ;;
    *.pl | *.pm) language=perl ;;
    *.c | *.cc | *.cpp) language=c ;;
    *.* | '') ;;
    *)
      # A new file with no extension may be meant as a program.
      is_missing "$1" && language='sh' && return
      [ -x "$1" ] || return
      case $(head -c 80 "$1" | tr -d '\000' | head -n 1) in
        '#!'*python*) language=python ;;
        '#!'*node*) language=node ;;
        *) language='sh' ;;
      esac
      ;;
  esac
}

# Lists the project's own files below the folder $1, and not its dependencies or the system's.
project_files() {
  depth=8
  [ "$(cd "$1" && pwd -P)" = / ] && depth=1
  find "$1/" -maxdepth "$depth" \( -name .git -o -name node_modules -o -name site-packages \
    -o -name .venv -o -name venv -o -name .cache \) -prune -o -type f -print | head -n 3000
}

# Calls the function $1 with each file that the tests may load, and `language` set for it. These are
# the paths $2..., and the source files in the working directory and in the folders among $2....
for_each_source() {
  action=$1
  shift
  for path in . "$@"; do
    if [ -d "$path" ]; then project_files "$path"; else printf '%s\n' "$path"; fi
  done | while IFS= read -r source; do
    find_language "$source"
    [ -z "$language" ] || "$action" "$source"
  done
}

# Lists the folders in which Python finds packages.
python_package_folders() {
  find / \( -path /proc -o -path /sys \) -prune -o -type d \
    \( -name site-packages -o -name dist-packages \) -print -prune
}
