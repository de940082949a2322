# shellcheck shell=bash
# Sourced by scripts/cluster and scripts/podman, which run a command beside an engine that leaves
# nothing behind. The engine's daemons get PID, mount, network and cgroup namespaces of their own,
# so the kernel ends every process and drops every mount when the first process there dies.
#
# A script that sources this defines `serve`, which runs as that first process and starts the
# daemons, and `main`, which runs outside. It ends with `dispatch "$@"`.
readonly CALLERS_FOLDER=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

readonly ENGINE=${0##*/}
readonly CGROUPS=/sys/fs/cgroup
readonly START_SECONDS=600

# --- Cgroups

has_cgroup_v2() { [[ -e $CGROUPS/cgroup.controllers ]]; }

# The mount point, type and options of each hierarchy, one a line.
hierarchies() { awk -v top="$CGROUPS" '$3 ~ /^cgroup2?$/ && index($2, top) == 1 { print $2, $3, $4 }' /proc/mounts; }

# Moves this process to a new cgroup named $1, at the top of every hierarchy, which gets as much
# CPU time as $2 busy processes would.
enter_cgroup() {
  local top file
  while read -r top _; do
    mkdir "$top/$1"
    for file in cpuset.cpus cpuset.mems; do
      has_cgroup_v2 || [[ ! -e $top/$file ]] || cat "$top/$file" >"$top/$1/$file"
    done
    [[ ! -e $top/$1/cpu.shares ]] || echo $(($2 * 1024)) >"$top/$1/cpu.shares"
    [[ ! -e $top/$1/cpu.weight ]] || echo $(($2 * 100)) >"$top/$1/cpu.weight"
    echo 0 >"$top/$1/cgroup.procs"
  done < <(hierarchies)
}

# Shows only this cgroup namespace's part of each hierarchy.
remount_cgroups() {
  local mounts top type options
  mounts=$(hierarchies)
  while read -r top type options; do
    umount --lazy "$top"
    mount -t "$type" -o "$options" "$type" "$top"
  done <<<"$mounts"
  # Busy containers must not starve the daemons.
  enter_cgroup daemons 100
  if has_cgroup_v2; then
    # cgroup v2 lets a cgroup give controllers to its children only once it holds no process itself.
    sed 's/[^ ]\+/+&/g' "$CGROUPS/cgroup.controllers" >"$CGROUPS/cgroup.subtree_control"
    echo 10000 >"$CGROUPS/daemons/cpu.weight"
  fi
}

remove_cgroups() {
  local top failed=0
  while read -r top _; do
    [[ ! -d $top/${scratch##*/} ]] || find "$top/${scratch##*/}" -depth -type d -delete || failed=1
  done < <(hierarchies)
  return $failed
}

# --- Inside the namespaces

# Mounts the subfolder $1 of the scratch folder on $2.
bind_scratch() {
  mkdir -p "$scratch/$1"
  mount --bind "$scratch/$1" "$2"
}

# Starts a daemon, logging to a file named $1. If it ends, `await` gives up.
daemon() {
  {
    # What bash starts in the background ignores INT and QUIT, and containers would inherit that.
    env --default-signal "${@:2}" &>"$scratch/logs/$1" || true
    echo "$1" >>"$scratch/ended"
  } &
}

# Whether the kernel and the scratch folder's file system support overlayfs.
has_overlayfs() {
  local probe=$scratch/overlay-probe
  mkdir -p "$probe"/{lower,upper,work,merged}
  mount -t overlay -o "lowerdir=$probe/lower,upperdir=$probe/upper,workdir=$probe/work" overlay "$probe/merged" 2>/dev/null &&
    umount "$probe/merged"
}

# Waits until the command after the description $1 succeeds.
await() {
  until "${@:2}" &>"$scratch/logs/last-check"; do
    if [[ -e $scratch/ended ]] || ((SECONDS > START_SECONDS)); then
      tail -n 10 "$scratch"/logs/* | cut -c -400 >&2
      [[ ! -e $scratch/ended ]] || fail "$(head -n 1 "$scratch/ended") ended before $1. The logs are above."
      fail "gave up waiting until $1. The logs are above."
    fi
    sleep 0.3
  done
}

# --- Outside

# Runs `serve` in new namespaces, with the host's network open as descriptor 9.
# Sets $init_pid to the id of the first process in them.
start_engine() {
  # In its own session the engine does not get Ctrl-C, so the command can still use it to clean up.
  setpriv --pdeathsig KILL setsid env -i PATH="$PATH" HOME="$scratch" THROWAWAY_SCRATCH="$scratch" \
    unshare --pid --kill-child --mount-proc --propagation slave --net "scripts/$ENGINE" --enter \
    </dev/null >&2 9</proc/$$/ns/net &
  unshare_pid=$!
  until [[ -e $scratch/started ]]; do
    kill -0 "$unshare_pid" 2>/dev/null || fail "the engine did not start."
    sleep 0.2
  done
  init_pid=$(pgrep --parent "$unshare_pid")
}

# Runs the command, in the background so that signals are handled meanwhile, and exits with its code.
run_command() {
  env --chdir="$CALLERS_FOLDER" --default-signal=INT,QUIT -- "$@" <&0 &
  command=$!
  local code=0
  wait "$command" || code=$?
  command=''
  exit "$code"
}

# A script redefines this if it has something to undo outside the scratch folder.
undo() { :; }

remove_everything() {
  set +e
  trap '' INT TERM HUP PIPE
  if [[ -n $command ]] && kill -TERM "$command" 2>/dev/null; then
    timeout 10 tail --pid="$command" --sleep-interval=0.1 -f /dev/null
  fi
  if [[ -n $unshare_pid ]]; then
    # unshare returns only once every process in the namespace is gone.
    local signal=KILL
    [[ -z $init_pid ]] || signal=TERM
    pkill "-$signal" --parent "$unshare_pid" || kill -KILL "$unshare_pid" 2>/dev/null
    wait "$unshare_pid" 2>/dev/null
  fi
  undo
  remove_cgroups 2>/dev/null || { sleep 2 && remove_cgroups; }
  rm -rf --one-file-system "$scratch"
}

dispatch() {
  case ${1-} in
    '') usage 2 ;;
    -h | --help) usage 0 ;;
    --enter)
      scratch=$THROWAWAY_SCRATCH
      enter_cgroup "${scratch##*/}" 6
      exec unshare --cgroup "scripts/$ENGINE" --serve
      ;;
    --serve)
      scratch=$THROWAWAY_SCRATCH
      remount_cgroups
      ip link set lo up
      serve
      trap 'exit 0' TERM
      touch "$scratch/started"
      # This is the namespace's init process, so it must stay alive and reap orphans.
      sleep infinity &
      wait
      ;;
    *)
      [[ $(uname) == Linux ]] || fail "scripts/$ENGINE needs Linux."
      ((EUID == 0)) || fail "scripts/$ENGINE makes namespaces and cgroups, which needs root."
      unshare_pid='' init_pid='' command=''
      scratch=$(mktemp -d "/var/tmp/drydock-$ENGINE-XXXXXX")
      trap remove_everything EXIT
      trap 'exit 129' HUP
      trap 'exit 130' INT
      trap 'exit 143' TERM
      mkdir "$scratch/logs"
      main "$@"
      ;;
  esac
}
