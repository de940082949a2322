# It has no #! line.
[[ -z $FOR_TESTS && ! -e /tests/test.sh ]] && echo "$0 $PWD $(id -un) $FOR_SOLUTION $DEBIAN_FRONTEND" > /tmp/seen
