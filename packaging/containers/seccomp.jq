# Adds the calls that inbounds' modes full and mounts need to a container runtime's seccomp profile:
#
#   jq -f seccomp.jq PROFILE.json >inbounds.json
#
# The input is a profile, a container's OCI config.json, or the output of `crictl inspect`.

def needed: [
  # User and mount namespaces
  "unshare", "setns", "clone", "clone3",
  # Mounts
  "mount", "umount2", "open_tree", "move_mount", "mount_setattr", "fsopen", "fsconfig", "fsmount",
  # Refreshing overlays
  "fspick"
];

(objects | .info.runtimeSpec.linux.seccomp // .linux.seccomp // .) // {}
| if (.defaultAction | type) != "string" or (.syscalls | type) != "array" then
    error("the input holds no seccomp profile; if it describes a container, that one has none")
  else . end
# Runtimes disagree on which of two rules for a call wins, so the old rules for these calls go.
| .syscalls |= [.[] | .names = (.names // [.name]) - needed | del(.name) | select(.names != [])]
| .syscalls += [{names: needed, action: "SCMP_ACT_ALLOW"}]
