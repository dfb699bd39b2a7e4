# shellcheck shell=bash
# The VM's first process: it serves NFS to itself, starts a cluster, runs the command and powers off.

export PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
# shellcheck source=/dev/null
. /out/command

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs run /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /dev/pts /dev/shm /sys/fs/cgroup/system.slice
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo '+cpu +cpuset +memory' | tee /sys/fs/cgroup/{,system.slice/}cgroup.subtree_control
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo wants an address other than 127.0.0.1

modprobe -a nfsd nfsv3 nfsv4
mount -t nfsd nfsd /proc/fs/nfsd
mount -t tmpfs srv /srv
rpcbind
rpc.statd
exportfs -o rw,no_root_squash,no_subtree_check,fsid=1 127.0.0.1:/srv
rpc.mountd
rpc.nfsd --grace-time 10 --lease-time 10 4

# Each mount has caches of its own, and so is another NFS client.
install -m 755 /dev/stdin /usr/local/bin/mount-home <<MOUNT
#!/bin/sh
exec mount -t nfs -o vers=${NFS_VERSION:-3},nosharecache 127.0.0.1:/srv /home
MOUNT

export SLURM_CONF=/run/lab/slurm.conf
# shellcheck disable=SC2016
if CLUSTER_CGROUPS=yes unshare --mount sh -c 'mount-home && "$0" up /run/lab' "${BASH_SOURCE[0]%/*}/../cluster" && mount-home && cd /home; then
  "$@" >/out/output 2>&1
  echo $? >/out/status
fi
sync
echo o >/proc/sysrq-trigger
sleep 60
