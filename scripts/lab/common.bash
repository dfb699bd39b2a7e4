# shellcheck shell=bash disable=SC2034 # the scripts beside this one use these names.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
roots=${KALDIQ_LAB_ROOTS:-/var/cache/kaldiq-lab}
install=(env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends)
PATH=$PATH:/usr/sbin

die() {
  printf 'cluster: %s\n' "$1" >&2
  exit 1
}

suite_of() {
  case $1 in
    20.11) echo bullseye ;;
    22.05) echo bookworm ;;
    24.11) echo trixie ;;
    26.05) echo sid ;;
    *) die "no lab has Slurm \"$1\"; the releases are 20.11, 22.05, 24.11 and 26.05" ;;
  esac
}

# need PROGRAM [PACKAGE] installs a program on this machine, if it is missing.
need() {
  command -v "$1" >/dev/null || { apt-get update -qq && "${install[@]}" "${2:-$1}"; } >&2
}

# Prints the folders of this machine that a command in a lab sees.
shared_folders() {
  printf '%s\n' /tmp "$checkout"
  local folder
  for folder in "${KALDI_ROOT-}" "${KALDI_BIN:+$KALDI_BIN/..}" "${ESPNET_ROOT-}" "${TORCH_BIN:+$TORCH_BIN/..}"; do
    [[ ! $folder ]] || realpath "$folder"
  done
}
