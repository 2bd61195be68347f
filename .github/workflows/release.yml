# Pushing the tag vVERSION drafts a release with the packages and their checksums.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: sudo apt-get update && sudo apt-get install -y debhelper rpm
      - run: for kind in tarball deb rpm; do packaging/build "$kind"; done
      - name: Check that the tag is the version, and that full mode holds
        run: |
          sudo dpkg --install target/dist/*.deb
          test "$(inbounds --version)" = "inbounds ${GITHUB_REF_NAME#v}"
          inbounds --check
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/inbounds*
          if-no-files-found: error

  slow-checks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The packages are tried in mode full, which needs namespaces inside the container.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: docker run --rm --privileged --volume "$PWD:/inbounds" rust:1-bookworm /inbounds/.ci/release

  draft:
    needs: [build, slow-checks]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum inbounds* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes inbounds* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
