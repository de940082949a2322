# Describes the environment for the opening message. Plain POSIX sh, and nothing in its output
# may differ between two runs of one task.
if [ -r /etc/os-release ]; then (. /etc/os-release && echo "System: $PRETTY_NAME"); fi
echo "User: $(id -un 2>/dev/null || id -u)"
echo "Shell: $(if [ -n "$BASH_VERSION" ]; then echo bash; else echo sh; fi)"
printf 'Programs:'
for program in python3 pip pytest node npm gcc g++ make cmake cargo go java ruby perl git curl \
    wget sqlite3 jq apt-get apk sudo; do
    if command -v "$program" >/dev/null 2>&1; then printf ' %s' "$program"; fi
done
echo
