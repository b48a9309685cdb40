#!/usr/bin/env bash
# Process 1 of a machine: machine.sh BASE NAME. It lives, with all it has started, until its input closes.
set -euo pipefail
base=$1 name=$2
[ $$ = 1 ] || { echo "machine.sh must run in a PID namespace of its own" >&2; exit 1; }
hostname "$name"
ip link set lo up
mkdir -p /tmp/ray /run/sshd
for private in /tmp/ray /dev/shm /run/sshd; do mount -t tmpfs -o mode=755 tmpfs "$private"; done
# Each machine has its home at the same path, and sees no other's.
mount --bind "$base/homes/$name" "$base/home"
mount -t tmpfs tmpfs "$base/homes"
for file in passwd hosts resolv.conf; do mount --bind "$base/etc/$file" "/etc/$file"; done
/usr/sbin/sshd -f "$base/etc/sshd_config" -E "$base/home/sshd.log"
echo ready
read -r _ || true
