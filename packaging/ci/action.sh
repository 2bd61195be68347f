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
[[ $INPUT_RUN ]] || exit 0

options=()
while read -r line; do
  if [[ $line =~ ^(--[a-z-]+)\ +(.*) ]]; then
    options+=("${BASH_REMATCH[1]}=${BASH_REMATCH[2]}")
  elif [[ $line ]]; then
    options+=("$line")
  fi
done <<<"$INPUT_OPTIONS"

exec inbounds --root "$INPUT_ROOT" --mode "$INPUT_MODE" "${options[@]}" -- \
  bash --noprofile --norc -eo pipefail -c -- "$INPUT_RUN"
