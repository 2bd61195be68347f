# A workflow whose `run:` steps can write only in the workspace, in TMPDIR, and to their own outputs
# and summary. Replace OWNER, REPOSITORY and REF with where inbounds comes from.
#
# Not confined: a `uses:` step, and a step that names another `shell:`. Use such a step for whatever
# must write GITHUB_ENV or GITHUB_PATH.
name: Test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: inbounds-shell {0}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Provides inbounds-shell. A `run:` step before this one fails.
      - uses: OWNER/REPOSITORY/packaging/ci@REF
        with:
          # In a container without user namespaces, this warns and uses mode landlock.
          mode: auto
          options: --preset cargo
      - id: build
        run: make && echo "version=$(cat VERSION)" >>"$GITHUB_OUTPUT"
      # A step can add options, or choose its own --mode. These need user namespaces, so a container
      # may refuse them: --isolate network, --hide, --scratch, and --protect inside the workspace.
      - shell: inbounds-shell --seccomp {0}
        env:
          VERSION: ${{ steps.build.outputs.version }}
        run: make test && echo "Tested $VERSION" >>"$GITHUB_STEP_SUMMARY"
