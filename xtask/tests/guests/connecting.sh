#!/bin/sh
# Breaks this guest in one way after another, and shows what the connection manager says of each.
# The guest has no cable, so no packet leaves it. $2 is the examples' folder.
set -u
# Printing a backtrace takes a guest seconds.
export PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C RUST_LIB_BACKTRACE=0
[ -d /.lab ] || exit 1
rping=$2/rping

say() {
    topic=$1 && shift
    "$@" 2>&1 | sed "s/^/$topic: /"
}

say "no route" "$rping" client 203.0.113.1:7174
say "foreign address" "$rping" server 203.0.113.1:7174

ip link add plain type dummy
ip address add 198.51.100.1/24 dev plain
ip link set plain up
say "plain listener" "$rping" server 198.51.100.1:7174
say "plain route" "$rping" client 198.51.100.2:7174
ip link delete plain

"$rping" server "$LAB_ADDRESS:7174" 2>&1 | {
    read -r _listening && rdma link delete rxe0
    sed 's/^/removed: /'
}
say "no device" "$rping" server "$LAB_ADDRESS:7174"
rdma link add rxe0 type rxe netdev eth0

rm "$(ldconfig -p | sed -n 's/.*librdmacm.so.1 .*=> //p')"
say "no library" "$rping" server "$LAB_ADDRESS:7174"
say "verbs alone" "$2/loopback"
