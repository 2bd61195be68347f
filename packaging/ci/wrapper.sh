#!/bin/sh
# Start a script with these lines, and the rest of it can write only in the script's directory
# and in a fresh TMPDIR, which is removed soon after the script ends.
# Inside another inbounds, or on a host without user namespaces, it warns and uses mode landlock.
# That mode has no private /dev/shm, which Python's multiprocessing needs, so the real one is granted.
# The second run is marked by an argument: a variable could be inherited, and skip the confinement.
if [ "${1-}" != --inside-inbounds ]; then
  root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit
  temporary=$(mktemp -d) || exit
  # A trap would not outlive exec, which keeps the script's process ID and signals.
  ( (
    trap '' HUP TERM
    while kill -0 $$; do sleep 1; done
    rm -rf "$temporary"
  ) & ) >/dev/null 2>&1
  export TMPDIR="$temporary"
  set -- --write "$temporary" -- /bin/sh -- "$0" --inside-inbounds "$@"
  if [ -d /dev/shm ] &&
    inbounds --root "$root" --mode auto --dry-run 2>/dev/null | grep -qx 'mode  *landlock'; then
    set -- --write /dev/shm "$@"
  fi
  exec inbounds --root "$root" --mode auto "$@" || exit
fi
shift

# The script goes here. This one runs its arguments.
exec "$@"
