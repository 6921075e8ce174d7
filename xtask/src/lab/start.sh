#!/.lab/busybox sh
# Runs on the host's file system: sets up the network and the device, then starts the agent.
# GUEST_NAME and GUEST_ADDRESS come from the kernel's command line.
set -eu

export PATH=/.lab/bin:/usr/bin:/usr/sbin:/bin:/sbin

ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

hostname "$GUEST_NAME"
rm -f /etc/hosts
{ echo '127.0.0.1 localhost' && echo '::1 localhost' && cat /.lab/hosts; } >/etc/hosts

# A lone guest has no network card, and uses the interface that came with the dummy module.
if [ -e /sys/class/net/eth0 ]; then
    ip link delete dummy0
else
    ip link set dummy0 name eth0
fi
ip link set lo up
ip address add "$GUEST_ADDRESS/24" dev eth0
ip link set eth0 up
rdma link add rxe0 type rxe netdev eth0

# The kernel finishes these in the background.
port=/sys/class/infiniband/rxe0/ports/1
until grep -q ACTIVE $port/state && grep -q :ffff: $port/gids/1 && [ -e /dev/vport*p1 ]; do
    sleep 0.05
done
ln -s /dev/vport*p1 /.lab/port

echo "$GUEST_NAME: rxe0 is up at $GUEST_ADDRESS"
dmesg -n 7
# Not `exec`: this shell stays as process 1 to reap orphans.
/.lab/xtask agent
echo "$GUEST_NAME: the agent has ended"
