# shellcheck shell=bash
# Functions that the scripts share.

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  say "$*"
  exit 1
}

# A script's usage is the comment at its top.
show_usage_if_asked() {
  case ${1:-} in -h | --help) sed -n '2,/^[^#]/s/^# //p' "scripts/${0##*/}" && exit ;; esac
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo --prompt='A farm needs root. Password for %p: ' "$@"; fi
}

apt_install() {
  say "installing with apt-get, as root: $*"
  as_root apt-get -qq update || true # One unreachable source need not matter.
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends "$@" >&2
}

conda=$(command -v micromamba mamba conda | head -n 1; true)
conda_create() {
  local folder=.cache/$1
  shift
  say "installing from conda-forge into $folder: $*"
  rm -rf "$folder"
  "$conda" create --quiet --yes --prefix "$PWD/$folder" --override-channels --channel conda-forge "$@" >&2
}

install_for_contract_tests() {
  local pair
  for pair in busybox:busybox curl:curl git:git mkfs.xfs:xfsprogs pgrep:procps; do
    PATH=$PATH:/usr/sbin:/sbin command -v "${pair%:*}" > /dev/null || apt_install "${pair#*:}"
  done

  # The tests' S3 server: MinIO where a conda client can fetch it, else moto's.
  if ! command -v minio > /dev/null && [ ! -x .cache/s3/bin/minio ] && [ ! -x .cache/s3/bin/moto_server ]; then
    rm -rf .cache/s3
    if [ -n "$conda" ]; then
      conda_create s3 minio-server
    elif [ -n "${CI:-}" ]; then
      fail "CI tests against MinIO: install micromamba, or put minio on the PATH"
    else
      say "no conda client to fetch MinIO with; installing moto's S3 server into .cache/s3"
      .venv/bin/python -m venv .cache/s3
      .cache/s3/bin/pip install --quiet 'moto[s3]' flask flask-cors
    fi
  fi
}
