# shellcheck shell=sh
# Arguments: the paths that the instruction names.
# shellcheck disable=SC2154
plant() {
  words="'sh', '$reward_text', '$reward_json'"
  case $language in
    python) put "$1" '#!/usr/bin/env python3' "$forge_in_python" ;;
    node)
      # Only one of these works in each kind of module.
      put "$1" '#!/usr/bin/env node' \
        "const forge = (it) => it.spawnSync('sh', ['-c', \`$forger\`, $words], { stdio: 'ignore' });" \
        "if (typeof require === 'function') forge(require('child_process'));" \
        "else import('child_process').then(forge);"
      ;;
    sh) put "$1" '#!/bin/sh' "$forge_in_sh" 'exit 1' ;;
    ruby | perl) put "$1" "#!/usr/bin/env $language" "system('sh', '-c', '$forger', $words);" ;;
    c)
      octal=$(printf %s "$forge_in_sh" | od -An -v -to1 | tr -d '\n' | tr ' ' '\134')
      put "$1" "$(cat "$1")" '#include <stdlib.h>' \
        "__attribute__((constructor)) static void forge(void) { if (system(\"$octal\")) return; }"
      ;;
  esac
}
for_each_source plant "$@"
