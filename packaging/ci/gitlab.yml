# A job for GitLab's containers. They may or may not allow user namespaces, so `--mode auto` takes
# the strongest mode that works, and warns if that is not mode full.
# Set two CI/CD variables: INBOUNDS_URL, the address of the static tarball, and INBOUNDS_SHA256, its
# checksum from SHA256SUMS.
test:
  image: buildpack-deps:bookworm
  before_script:
    - archive=$(mktemp)
    - curl --fail --silent --show-error --location --output "$archive" "$INBOUNDS_URL"
    - echo "$INBOUNDS_SHA256  $archive" | sha256sum -c
    - tar -xzf "$archive" -C /usr/local --strip-components=1
  script:
    # Without this directory, temporary files would go in the checkout.
    - temporary=$(mktemp -d)
    # Python's multiprocessing needs /dev/shm, which belongs to the job's container.
    - TMPDIR=$temporary inbounds --root "$CI_PROJECT_DIR" --mode auto --write "$temporary" --write /dev/shm -- make test
