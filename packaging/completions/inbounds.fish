# Completion for inbounds(1).

# Whether the line has one of these subcommands or, with no arguments, any subcommand.
function __inbounds_is
    set -q argv[1]; or set argv diff undo runs snapshots export prune
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end

function __inbounds_in_command
    not __inbounds_is; and contains -- -- (commandline -opc)
end

function __inbounds_ids
    set -l words (commandline -opc)
    set -l program $words[1]
    command -q $program; or set program inbounds
    argparse -i root= store= -- $words[3..] 2>/dev/null
    command $program snapshots --root=$_flag_root --store=$_flag_store 2>/dev/null |
        string replace -rf '^(\d\S+) *' '$1\t'
end

function __inbounds_command
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    set -l line (string escape -- $words) (commandline -ct)
    complete -C "$line"
end

function __inbounds_presets
    set -l program (commandline -opc)[1]
    command -q $program; or set program inbounds
    command $program --list-presets 2>/dev/null | string replace -rf '^(\S+) *' '$1\t'
end

complete -c inbounds -f
complete -c inbounds -n __inbounds_in_command -a '(__inbounds_command)'

set -l flag -c inbounds -n 'not __inbounds_in_command; and not __inbounds_is'
set -l directory -xa '(__fish_complete_directories)'
complete $flag -l root $directory -d 'The writable tree, as an absolute path'
complete $flag -l here -d 'Make the working directory the root'
complete $flag -l write -rF -d 'Also writable'
complete $flag -l write-new $directory -d 'Also writable, and created if it is absent'
complete $flag -l protect -rF -d 'Read-only, and cannot be removed or renamed'
complete $flag -l protect-glob -rF -d 'Protect what matches a pattern'
complete $flag -l hide -rF -d 'Appears empty and read-only'
complete $flag -l hide-glob -rF -d 'Hide what matches a pattern'
complete $flag -l except-glob -rF -d 'Leave what matches out of the patterns'
complete $flag -l scratch $directory -d 'Replaced by a private, empty, writable directory'
complete $flag -l overlay $directory -d 'Takes writes, which end with the command'
complete $flag -l skip-missing -d 'Skip paths that do not exist'
complete $flag -l preset -s p -xa '(__inbounds_presets)' -d 'Add a named set of rules'
complete $flag -l policy -rF -d 'Add a JSON policy'
complete $flag -l isolate -xa 'network sockets signals' -d 'Cut off from the outside'
complete $flag -l seccomp -d 'Load the built-in system call filter'
complete $flag -l seccomp-fd -x -d 'Load a compiled BPF filter'
complete $flag -l mode -xa 'full landlock mounts auto' -d 'The layers that enforce'
complete $flag -l snapshot $directory -d 'Copy the root there before the command starts'
complete $flag -l watch -d 'Take checkpoints, keep the rules in place, and report'
complete $flag -l checkpoint-every -xa never -d 'The time between checkpoints'
complete $flag -l timeout -x -d 'End the command after this long'
complete $flag -l kill-leftovers -d 'End whatever the command leaves running'
complete $flag -l explain -d 'Report refused writes, and the flags that would allow them'
complete $flag -l status-fd -x -d 'Write JSON lines about the launch'
complete $flag -l dry-run -d 'Print the plan, and run nothing'
complete $flag -l query -rF -d 'Say whether the command could write there'
complete $flag -l check -d 'Prove each mode on this host'
complete $flag -l list-presets -d 'List the presets'
complete $flag -l json -d 'Answer as JSON'
complete $flag -l version -d 'Print the version'
complete $flag -l help -d 'Print the usage'

set -l first -c inbounds -n 'test (count (commandline -opc)) = 1'
complete $first -a diff -d 'Show what a run changed'
complete $first -a undo -d 'Take back what a run changed'
complete $first -a snapshots -d 'List the snapshots'
complete $first -a runs -d 'List the runs'
complete $first -a export -d 'Write the files of a snapshot into a directory'
complete $first -a prune -d 'Remove old snapshots'

set -l when -c inbounds -n
complete $when __inbounds_is -l root $directory -d 'The checkout'
complete $when __inbounds_is -l store $directory -d 'Where the snapshots are'
complete $when __inbounds_is -l help -d 'Print the usage'
complete $when '__inbounds_is diff undo export' -F
complete $when '__inbounds_is diff undo export' -l run -x -d 'The number of the run'
complete $when '__inbounds_is undo' -l force -d 'Also take back what later work has changed too'
complete $when '__inbounds_is export' -l discarded -d 'Write what a run wrote outside its root'
complete $when '__inbounds_is diff' -l since -xka '(__inbounds_ids)' -d 'The snapshot to compare with'
complete $when '__inbounds_is diff' -l patch -d 'Add the changed lines'
complete $when '__inbounds_is diff runs snapshots' -l json -d 'Answer as JSON'
complete $when '__inbounds_is undo' -l to -xka '(__inbounds_ids)' -d 'The snapshot to go back to'
complete $when '__inbounds_is undo' -l no-backup -d 'Take no backup'
complete $when '__inbounds_is undo prune' -l dry-run -d 'Say what would be done, and change nothing'
complete $when '__inbounds_is snapshots prune' -l all -d 'Every series in the store'
complete $when '__inbounds_is prune' -l keep -x -d 'Keep this many launches'
complete $when '__inbounds_is prune' -l orphans -d 'Remove the series whose checkout is gone'
complete $when '__inbounds_is prune' -l yes -d 'Do not ask'
