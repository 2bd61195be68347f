#!/bin/sh
# Start a script with these lines, and the rest of it can write only in the script's directory.
# The second run is marked by an argument: a variable could be inherited, and skip the confinement.
if [ "${1-}" != --inside-inbounds ]; then
  root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit
  exec inbounds --root "$root" -- /bin/sh -- "$0" --inside-inbounds "$@" || exit
fi
shift

# The script goes here. This one runs its arguments.
exec "$@"
