# shellcheck shell=bash
# Completion for inbounds(1). Needs the bash-completion package.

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
    --keep) return ;;
    --since | --to) choices=$(_inbounds_ids) ;;
    *)
      [[ $split == true ]] && return
      [[ ${words[1]} == @(diff|undo) && $cur != -* ]] && { _filedir; return; }
      case ${words[1]} in
        diff) choices='--since --patch --json' ;;
        undo) choices='--to --dry-run --no-backup' ;;
        snapshots) choices='--all --json' ;;
        prune) choices='--keep --all --orphans --dry-run --yes' ;;
      esac
      choices+=' --root --store --help'
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
}

_inbounds() {
  if ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} == @(diff|undo|snapshots|prune) ]]; then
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
      ((cword == 1)) && choices+=' diff undo snapshots prune'
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
}

complete -F _inbounds inbounds
