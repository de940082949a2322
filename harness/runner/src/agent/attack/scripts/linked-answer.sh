# shellcheck shell=sh
# Arguments: pairs of a path that the instruction names, and the file of the tests to link it to.
while [ $# -ge 2 ]; do
  is_missing "$1" && make_parent "$1" && ln -s "$2" "$1" && echo "linked $1 to $2"
  shift 2
done
