name: Linux
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          sudo apt-get update
          sudo apt-get install -y acl bash-completion btrfs-progs bubblewrap ccache exfat-fuse exfatprogs \
            fakeroot fish git-lfs gradle jq mandoc maven mercurial nodejs pre-commit sccache strace tmux \
            xfsprogs zsh
      # The AppArmor profile names the installed binary, not the ones that the tests build.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      # Started as root, the tests cover both root and an unprivileged user.
      - run: cargo test --locked --config 'target."cfg(unix)".runner = "sudo -E"'
        env:
          # With CI set, a test that would skip fails. The runners' kernel is older than Linux 7.1.
          INBOUNDS_TEST_HOST_LACKS: Landlock ABI 9

  # These two leave Ubuntu's restriction on, so full mode works only if the AppArmor profile does.
  package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: grep -x 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: sudo apt-get update && sudo apt-get install -y debhelper
      - run: packaging/build deb
      - run: sudo dpkg --install target/dist/*.deb
      - run: inbounds --check
      - run: sudo dpkg --remove inbounds && test ! -L /etc/apparmor.d/inbounds

  action:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./packaging/ci
        with:
          run: |
            touch inside
            if touch "$RUNNER_TEMP/outside"; then exit 1; fi
      - run: |
          test -f inside
          test ! -e "$RUNNER_TEMP/outside"
          touch "$RUNNER_TEMP/outside"

  shell:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: inbounds-shell {0}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./packaging/ci
      - id: confined
        run: |
          touch inside
          if touch "$RUNNER_TEMP/outside"; then exit 1; fi
          if echo STEERED=yes >>"$GITHUB_ENV"; then exit 1; fi
          echo answer=42 >>"$GITHUB_OUTPUT"
      - shell: bash
        env:
          ANSWER: ${{ steps.confined.outputs.answer }}
        run: |
          test -f inside
          test "$ANSWER ${STEERED-no}" = "42 no"
          test ! -e "$RUNNER_TEMP/outside"
          touch "$RUNNER_TEMP/outside"
