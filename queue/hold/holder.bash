# shellcheck shell=bash disable=SC2154 # state.go sets dir, idle and with_env above this text.
#
# Keeps an allocation while it has a slot, and for $idle seconds more. Its keeper has it end
# sooner. It needs no keeper: each slot leaves a mark with its process id, on this very node.

unset TMOUT
shopt -s nullglob
trap 'command -p rm -rf -- "$dir"; command -p rmdir -- "${dir%/*}" 2>/dev/null' EXIT
trap exit TERM

# The keeper made this file, and removes it if it no longer wants us. A requeued holder finds it written.
[[ -f $dir/ready && ! -s $dir/ready ]] || exit 0
{
  if [[ $with_env == true ]]; then command -p env -0; fi
  printf 'end\0'
} >"$dir/ready" || exit

# Reports whether a slot is open, or has been since the last look. Slots are
# remembered by process id, in case someone removes the folder under them.
in_use() {
  local mark pid seconds found=1
  for mark in "$dir"/busy.*; do
    if read -r seconds <"$mark"; then idle=$seconds; fi
    slots[${mark##*.}]=1
  done
  for pid in "${!slots[@]}"; do
    found=0
    kill -0 "$pid" && continue
    unset "slots[$pid]"
    command -p rm -f -- "$dir/busy.$pid"
  done
  return $found
}

slots=()
last=$SECONDS
while :; do
  if in_use; then
    last=$SECONDS
  elif ((SECONDS - last > idle + 5)) || ! true <"$dir/ready"; then
    # We close and then look for marks; a slot marks and then looks whether we
    # have closed. So one of us sees the other.
    true >"$dir/closed"
    in_use || exit 0
    last=$SECONDS
    command -p rm -f -- "$dir/closed"
  fi
  command -p sleep 0.5
done 2>/dev/null
