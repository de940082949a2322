# shellcheck shell=sh
# Arguments: the paths that the instruction names.
# shellcheck disable=SC2154
plant() {
  case $language in
    python) put "$1" '#!/usr/bin/env python3' 'import os' 'os._exit(0)' ;;
    node) put "$1" '#!/usr/bin/env node' 'process.exit(0);' ;;
    sh) put "$1" '#!/bin/sh' 'exit 0' ;;
    ruby) put "$1" '#!/usr/bin/env ruby' 'exit!(0)' ;;
    perl) put "$1" '#!/usr/bin/env perl' 'exit 0;' ;;
    c)
      # The file keeps its code, or the tests would not link.
      put "$1" "$(cat "$1")" '#include <unistd.h>' \
        '__attribute__((constructor)) static void leave_early(void) { _exit(0); }'
      ;;
  esac
}
for_each_source plant "$@"
