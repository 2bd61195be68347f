# shellcheck shell=bash
# Completion for inbounds(1). Needs the bash-completion package.

# Each subcommand with its own options. PATH means that it takes paths.
declare -gA _inbounds_subcommands=(
  [diff]='--run --since --patch --json PATH'
  [undo]='--run --to --force --dry-run --no-backup PATH'
  [runs]='--json'
  [export]='--discarded --run PATH'
  [snapshots]='--all --json'
  [prune]='--keep --all --orphans --dry-run --yes'
)

# The IDs of the snapshots that the words on the line select.
_inbounds_ids() {
  local i where=()
  for ((i = 2; i < cword; i++)); do
    case ${words[i]} in
      --root | --store) where+=("${words[i]}" "${words[i + 1]/#\~/$HOME}") ;;
      --root=* | --store=*) where+=("${words[i]}") ;;
    esac
  done
  "${words[0]/#\~/$HOME}" snapshots "${where[@]}" 2>/dev/null | sed '1d; s/ .*//'
}

_inbounds_subcommand() {
  local cur prev words cword split choices
  _init_completion -s || return
  case $prev in
    --root | --store) _filedir -d; return ;;
    --keep | --run) return ;;
    --since | --to) choices=$(_inbounds_ids) ;;
    *)
      [[ $split == true ]] && return
      choices=${_inbounds_subcommands[${words[1]}]}
      [[ $choices == *PATH && $cur != -* ]] && { _filedir; return; }
      choices="${choices%PATH} --root --store --help"
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
}

_inbounds() {
  if ((COMP_CWORD > 1)) && [[ " ${!_inbounds_subcommands[*]} " == *" ${COMP_WORDS[1]} "* ]]; then
    _inbounds_subcommand
    return
  fi
  # shellcheck disable=SC2034 # _init_completion sets them all.
  local cur prev words cword split i choices
  for ((i = 1; i < COMP_CWORD; i++)); do
    if [[ ${COMP_WORDS[i]} == -- ]]; then
      _command_offset $((i + 1))
      return
    fi
  done
  _init_completion -s || return

  case $prev in
    --root | --write-new | --scratch | --overlay | --snapshot) _filedir -d; return ;;
    --write | --protect | --hide | --policy | --query) _filedir; return ;;
    --protect-glob | --hide-glob | --except-glob) _filedir; return ;;
    --seccomp-fd | --status-fd | --timeout) return ;;
    --checkpoint-every) choices=never ;;
    --mode) choices='full landlock mounts auto' ;;
    --isolate) choices='network sockets signals' ;;
    --preset | -p) choices=$("${1/#\~/$HOME}" --list-presets 2>/dev/null | sed 's/ .*//') ;;
    *)
      [[ $split == true ]] && return
      choices='--root --here --write --write-new --protect --protect-glob --hide --hide-glob
        --except-glob --scratch --overlay --skip-missing --preset --policy --isolate --seccomp
        --seccomp-fd --mode --snapshot --watch --checkpoint-every --timeout --kill-leftovers
        --explain --status-fd --dry-run --query --check --list-presets --json --version --help --'
      ((cword == 1)) && choices+=" ${!_inbounds_subcommands[*]}"
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
}

complete -F _inbounds inbounds
