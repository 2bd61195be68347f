# - uses: OWNER/REPOSITORY/packaging/ci@REF
#   with:
#     options: --preset cargo
#     run: cargo test
#
# Unless inbounds is on PATH, this builds it with the runner's cargo and installs it in /usr/local.
#
# Without `run`, it gives the job's later steps a shell with the same root, mode and options, as
# github.yml shows. Use that for steps that have outputs, which an action cannot pass on. A step can
# add options, and choose another mode: `shell: inbounds-shell --mode mounts {0}`.
#
# When the job ends, actions/checkout runs git unconfined, and git runs what .git/config names. So a
# step cannot change that file: use `git -c`, or add the option `--write .git/config`. Mode landlock
# cannot protect the file. There a step can make actions/checkout run a program unconfined.
name: inbounds
description: Run a step that can write only inside the workspace. For Linux runners.
inputs:
  run:
    description: The commands, for bash. Leave it out to install inbounds and inbounds-shell, and run nothing.
  root:
    description: The writable tree, as an absolute path.
    default: ${{ github.workspace }}
  mode:
    description: >-
      full, landlock, mounts or auto. A job in a container needs landlock or auto. Where auto chooses
      landlock, /dev/shm is writable too, since Python's multiprocessing needs it.
    default: full
  options:
    description: More options for inbounds, one a line. They need no quotes and get no expansion.
runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh"'
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_ROOT: ${{ inputs.root }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_OPTIONS: ${{ inputs.options }}
