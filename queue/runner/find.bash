# shellcheck shell=bash disable=SC2154 # script.go sets kq_arguments, kq_places and the others above this text.
# Finds the runner on a node, and becomes it. What is set here hides the caller's variable of that name, and so starts with kq_.

# The status is that of a fault in the set-up, and never a task's.
kq_fail() {
  echo "kaldiq: cannot start its runner on ${SLURMD_NODENAME-this node}: $*" >&2
  exit 96
}

kq_machine=$(uname -m 2>/dev/null) || kq_machine=$HOSTTYPE
[[ " $kq_machines " == *" $kq_machine "* ]] ||
  kq_fail "it is $kq_machine, and kaldiq has a program only for $kq_machines; install it from a release archive, which has both"

for kq_place in "${kq_places[@]}" ''; do
  kq_program=$kq_place/kaldiq-$kq_machine
  [[ ! -f $kq_program ]] || break
  { : <"${kq_place%/*}" && : <"$kq_place"; } 2>/dev/null # NFS remembers that a name was missing, until its folder is opened
  [[ ! -f $kq_program ]] || break
done
# Later calls learn from these whether the nodes have the cache folder.
if [[ $kq_place == "${kq_places[0]}" ]]; then
  [[ ! $kq_proof ]] || : 2>/dev/null >>"$kq_proof"
elif [[ $kq_beside && -d $kq_work ]]; then
  command -p mkdir -p -m 700 -- "$kq_beside" 2>/dev/null
fi
[[ $kq_place ]] || kq_fail "it does not have ${kq_places[0]}; set XDG_CACHE_HOME to a folder that the nodes share"
[[ -O $kq_program ]] || kq_fail "$kq_program is another user's; remove it"

# A folder may be noexec, and NFS cannot remove the work folder while a program in it runs. The copy removes itself.
if [[ ! -x $kq_program || $kq_place == "$kq_work"/* ]]; then
  for kq_place in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm ''; do
    [[ $kq_place ]] || kq_fail "no folder there lets a program run; set XDG_CACHE_HOME or TMPDIR to one that is not mounted noexec"
    kq_copy=$(command -p mktemp "$kq_place/kaldiq-copy.XXXXXXXX" 2>/dev/null) || continue
    command -p cp -- "$kq_program" "$kq_copy" && command -p chmod 700 "$kq_copy" && [[ -x $kq_copy ]] && break
    command -p rm -f -- "$kq_copy"
  done
  kq_program=$kq_copy
fi

# Go reserves much more address space than it uses. The runner gives each command its soft limit back.
kq_space=$(ulimit -S -v)
if [[ $kq_space != unlimited ]]; then
  ulimit -S -v hard
  kq_most=$(ulimit -H -v)
  [[ $kq_most == unlimited ]] || ((kq_most >= 1048576)) ||
    kq_fail "it may have only $((kq_most / 1024))M of address space (ulimit -v), and needs 1G; where the site sets VSizeFactor, ask for more --mem"
fi
GODEBUG=${GODEBUG-},asyncpreemptoff=1 exec "$kq_program" "${kq_arguments[@]}" "$kq_space"
