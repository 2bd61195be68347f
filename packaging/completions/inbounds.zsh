#compdef inbounds

_inbounds_presets() {
  local -a lines=(${(f)"$(_call_program presets $words[1] --list-presets 2>/dev/null)"})
  local -a presets=(${lines/ ##/:})
  _describe -t presets preset presets
}

_inbounds_ids() {
  local -a where=(${(kv)opt_args[(I)--(root|store)]})
  local -a lines=(${(f)"$(_call_program snapshots $program snapshots $where 2>/dev/null)"})
  local -a ids=(${lines[2,-1]/ ##/:})
  _describe -V -t snapshots snapshot ids
}

_inbounds_subcommand() {
  local program=$words[1]
  local -A opt_args
  local -a own
  shift words
  (( CURRENT-- ))
  case $words[1] in
    diff) own=(
      '--run=[the number of the run]:number: '
      '--since=[the snapshot to compare with]:id:_inbounds_ids'
      '(--json)--patch[add the changed lines]'
      '(--patch)--json[answer as JSON]'
      '*:path:_files') ;;
    undo) own=(
      '--run=[the number of the run]:number: '
      '--force[also take back what later work has changed too]'
      '--to=[the snapshot to go back to]:id:_inbounds_ids'
      '--dry-run[list the changes, and change nothing]'
      '--no-backup[take no backup]'
      '*:path:_files') ;;
    runs) own=('--json[answer as JSON]') ;;
    export) own=(
      '--discarded[write what a run wrote outside its root]'
      '--run=[the number of that run]:number: '
      '*:path:_files') ;;
    snapshots) own=(
      '--all[list every series]'
      '--json[answer as JSON]') ;;
    prune) own=(
      '(--orphans)--keep=[keep this many launches]:number: '
      '(--orphans)--all[in every series]'
      '(--keep --all)--orphans[remove the series whose checkout is gone]'
      '--dry-run[list the snapshots, and remove nothing]'
      '--yes[do not ask]') ;;
  esac
  _arguments -S $own \
    '--root=[the checkout]:directory:_files -/' \
    '--store=[where the snapshots are]:directory:_files -/' \
    '(-)--help[print the usage]'
}

local -a subcommands=(
  'diff:show what a run changed'
  'undo:take back what a run changed'
  'snapshots:list the snapshots'
  'runs:list the runs'
  'export:write the files of a snapshot into a directory'
  'prune:remove old snapshots')
local -a names=(${subcommands%%:*})
if (( CURRENT > 2 && $names[(Ie)$words[2]] )); then
  _inbounds_subcommand
  return
elif (( CURRENT == 2 )) && [[ $PREFIX != -* ]]; then
  _describe -t commands subcommand subcommands
  return
fi

local -i dashes=$words[(i)--]
if (( dashes < CURRENT )); then
  shift $dashes words
  (( CURRENT -= dashes ))
  _normal
  return
fi

local actions='(--dry-run --query --check --list-presets)'
_arguments \
  '(--here)--root=[the writable tree, as an absolute path]:directory:_files -/' \
  '(--root)--here[make the working directory the root]' \
  '*--write=[also writable]:path:_files' \
  '*--write-new=[also writable, and created if it is absent]:directory:_files -/' \
  '*--protect=[read-only, and cannot be removed or renamed]:path:_files' \
  '*--protect-glob=[protect what matches a pattern]:pattern:_files' \
  '*--hide=[appears empty and read-only]:path:_files' \
  '*--hide-glob=[hide what matches a pattern]:pattern:_files' \
  '*--except-glob=[leave what matches out of the patterns]:pattern:_files' \
  '*--scratch=[replaced by a private, empty, writable directory]:directory:_files -/' \
  '*--overlay=[takes writes, which end with the command]:directory:_files -/' \
  '--skip-missing[skip paths that do not exist]' \
  '*--preset=[add a named set of rules]:preset:_inbounds_presets' \
  '*-p[add a named set of rules]:preset:_inbounds_presets' \
  '*--policy=[add a JSON policy]:file:_files' \
  '*--isolate=[cut off from the outside]:what:(network sockets signals)' \
  '--seccomp[load the built-in system call filter]' \
  '*--seccomp-fd=[load a compiled BPF filter]:descriptor: ' \
  '--mode=[the layers that enforce]:mode:(full landlock mounts auto)' \
  '--snapshot=[copy the root there before the command starts]:directory:_files -/' \
  '--watch[take checkpoints, keep the rules in place, and report]' \
  '--checkpoint-every=[the time between checkpoints]:duration:(never)' \
  '--timeout=[end the command after this long]:duration: ' \
  '--kill-leftovers[end whatever the command leaves running]' \
  '--explain[report refused writes, and the flags that would allow them]' \
  '--status-fd=[write JSON lines about the launch]:descriptor: ' \
  $actions'--dry-run[print the plan, and run nothing]' \
  $actions'--query=[say whether the command could write there]:path:_files' \
  $actions'--check[prove each mode on this host]' \
  $actions'--list-presets[list the presets]' \
  '--json[answer as JSON]' \
  '(-)--version[print the version]' \
  '(-)--help[print the usage]' \
  '--[the command follows]'
