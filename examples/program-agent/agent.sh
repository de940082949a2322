#!/bin/bash
# An agent that speaks the bridge protocol itself (docs/bridge.md), and solves tasks/hello-world alone.
#
#   drydock run tasks/hello-world -a examples/program-agent
#
# Standard output and input are the bridge; standard error is the log. Bash has no JSON parser, so
# this sends fixed messages and matches replies as text. Use a JSON library for anything more.
set -euo pipefail

id=0

# call METHOD PARAMS: sends one request and leaves its answer in $reply.
call() {
  id=$((id + 1))
  printf '{"jsonrpc":"2.0","id":%d,"method":"%s","params":%s}\n' "$id" "$1" "$2"
  IFS= read -r reply
  if [[ $reply == *'"error":{"code":'* ]]; then
    echo "$1 was refused: $reply" >&2
    exit 1
  fi
}

call initialize '{"protocol":1}'
call start '{}'
echo "assignment: $reply" >&2

call exec '{"command":"echo \"Hello, world!\" >/app/hello.txt"}'
if [[ $reply == *'"exit_code":0'[,\}]* ]]; then
  call finish '{"summary":"Wrote /app/hello.txt"}'
else
  echo "the command failed: $reply" >&2
  call finish '{"ending":"crashed","summary":"Could not write /app/hello.txt"}'
fi
