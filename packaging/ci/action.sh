#!/bin/bash
# The body of action.yml.
set -euo pipefail
packaging=$(dirname "$0")/..

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Building the action's own source means that the ref in `uses:` also pins the binary.
if ! command -v inbounds >/dev/null; then
  "$packaging/compile"
  as_root "$packaging/install" /usr/local
  if grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns &&
    [[ $INPUT_MODE != landlock ]] && aa-enabled --quiet 2>/dev/null; then
    as_root apparmor_parser --replace --skip-cache "$packaging/apparmor/inbounds"
  fi
fi

# The names of these variables have a prefix, so that they replace none that the job exports.
inbounds_binary=$(realpath -s "$(command -v inbounds)")
inbounds_root=$INPUT_ROOT inbounds_mode=$INPUT_MODE
# Without this directory, mode landlock would keep temporary files in the workspace, where a
# socket's path can be too long. The runner empties RUNNER_TEMP after each job.
inbounds_temporary=$(mktemp -d -p "${RUNNER_TEMP:-/tmp}")
inbounds_options=(--preset github-actions --write "$inbounds_temporary")
while read -r line; do
  if [[ $line =~ ^(--[a-z-]+)\ +(.*) ]]; then
    inbounds_options+=("${BASH_REMATCH[1]}=${BASH_REMATCH[2]}")
  elif [[ $line ]]; then
    inbounds_options+=("$line")
  fi
done <<<"$INPUT_OPTIONS"

# confine [OPTION...] -- BASH-ARGUMENT...: becomes a confined bash. A --mode among the options
# replaces the action's mode.
confine() {
  while [[ $1 != -- ]]; do
    case $1 in
      --mode) inbounds_mode=$2 && shift ;;
      --mode=*) inbounds_mode=${1#*=} ;;
      *) inbounds_options+=("$1") ;;
    esac
    shift
  done
  local inbounds_start=("$inbounds_binary" --root "$inbounds_root" --mode "$inbounds_mode")
  if [[ $inbounds_mode == auto ]] &&
    grep -qx 'mode  *landlock' <<<"$("${inbounds_start[@]}" --dry-run 2>/dev/null)"; then
    # Mode landlock has no private /dev/shm, which Python's multiprocessing needs.
    if [[ -d /dev/shm ]]; then inbounds_options+=(--write /dev/shm); fi
  elif [[ $inbounds_mode != landlock ]]; then
    # After the job, actions/checkout runs git unconfined, and git runs what its configuration names.
    # The pattern is for a checkout with a `path`.
    inbounds_options+=(--protect-glob '{*,*/*}/.git/config')
    if [[ -d $inbounds_root/.git ]]; then inbounds_options+=(--preset git-strict); fi
  fi
  TMPDIR=$inbounds_temporary exec "${inbounds_start[@]}" "${inbounds_options[@]}" -- \
    bash --noprofile --norc -eo pipefail "${@:2}"
}

if [[ $INPUT_RUN ]]; then
  confine -- -c -- "$INPUT_RUN"
fi

# For `shell: inbounds-shell [OPTION...] {0}`. The runner expands no variable there, so the inputs
# are written into the script. It lies outside the workspace, where no confined step can change it.
bin=$(mktemp -d -p "${RUNNER_TEMP:-/tmp}")
cat >"$bin/inbounds-shell" <<SCRIPT
#!/bin/bash
$(declare -p inbounds_{binary,root,mode,temporary,options}; declare -f confine)
confine "\${@:1:\$#-1}" -- -- "\${!#}"
SCRIPT
chmod +x "$bin/inbounds-shell"
echo "$bin" >>"$GITHUB_PATH"
