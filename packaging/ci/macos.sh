#!/bin/sh
# macos.sh --root "$PWD" [OPTION...] -- COMMAND: inbounds, with private temporary and cache
# directories. Not run on a Mac by its authors.
#
# Many programs on macOS ignore TMPDIR and ask confstr(3) for the user's shared directories, which
# are read-only to the command. The private ones are made inside those, and are not removed.
set -eu
shared_temporary=$(getconf DARWIN_USER_TEMP_DIR) shared_cache=$(getconf DARWIN_USER_CACHE_DIR)
temporary=$(mktemp -d "${shared_temporary}inbounds.XXXXXX")
name=${temporary##*/}
cache=$shared_cache$name
mkdir -m 700 "$cache" "$cache/bin"

# The suffix moves confstr's answers, except for Apple's own programs. Those need a setting each:
# the shims for git and cc, clang's modules, and mktemp where it is given no template or -t.
export TMPDIR="$temporary" DIRHELPER_USER_DIR_SUFFIX="$name"
export xcrun_db="$temporary/xcrun_db" CLANG_MODULE_CACHE_PATH="$temporary/clang"
cat >"$cache/bin/mktemp" <<'SCRIPT'
#!/bin/sh
case " $*" in *" -t"* | *" -dt"*) ;; *XXX*) exec /usr/bin/mktemp "$@" ;; esac
exec /usr/bin/mktemp -p "$TMPDIR" "$@"
SCRIPT
chmod +x "$cache/bin/mktemp"

# To read a keychain, Apple's programs take a lock in the shared directory mds.
PATH=$cache/bin:$PATH exec inbounds --write "$temporary" --write "$cache" \
  --write-new "${shared_cache}mds" "$@"
