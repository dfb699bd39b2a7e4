# shellcheck shell=bash disable=SC2154 # holder.go sets dir, idle and with_env above this text.
#
# Keeps an allocation until no task has run in it for $idle seconds. It needs
# no client: each step leaves a mark with its process id, on this very node.

set +euCf # in case SHELLOPTS is exported
shopt -s nullglob
trap 'rm -rf -- "$dir"; rmdir -- "${dir%/*}" 2>/dev/null' EXIT
trap exit TERM

# The client made this file, and removes it if it no longer wants us.
[[ -f $dir/ready ]] || exit 0
echo $$ >"$dir/pid" || exit
{
  printf '%s\0' "$(date +%s)"
  if [[ $with_env ]]; then env -0; fi
  printf 'end\0'
} >"$dir/ready" || exit

# Reports whether a step is running, or has been since the last look. Steps are
# remembered by process id, in case someone removes the folder under them.
in_use() {
  local mark pid seconds found=1
  for mark in "$dir"/busy.*; do
    if read -r seconds <"$mark"; then idle=$seconds; fi
    steps[${mark##*.}]=1
  done
  for pid in "${!steps[@]}"; do
    found=0
    kill -0 "$pid" && continue
    unset "steps[$pid]"
    ended+=("$dir/busy.$pid")
  done
  return $found
}

steps=()
last=$SECONDS
while :; do
  ended=()
  if in_use; then
    last=$SECONDS
  elif ((SECONDS - last > idle)); then
    # We close and then look for marks; a step marks and then looks whether we
    # have closed. So one of us sees the other.
    : >"$dir/closed"
    in_use || exit 0
    last=$SECONDS
    rm -f -- "$dir/closed"
  fi
  ((${#ended[@]} == 0)) || rm -f -- "${ended[@]}"
  sleep 0.5
done 2>/dev/null
