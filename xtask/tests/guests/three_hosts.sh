#!/bin/sh
# Each host says what it was told and what it is wired to. Then host 2 talks to the others.
set -eu
PATH=$PATH:/usr/sbin:/sbin

echo "place: $(uname -n) $LAB_HOST/$LAB_HOSTS $FARSIDE_RANK/$FARSIDE_SIZE"
echo "addresses: $LAB_ADDRESSES"
echo "root: $FARSIDE_ROOT"
echo "key: $FARSIDE_KEY"
echo interfaces: $(ls /sys/class/net)
{ ip -4 route && ip -6 route; } | sed 's/ .*//; /^::1$/d; s/^/route: /'

# Exchanges messages with a host, as soon as its server listens.
reach() {
    until ping=$(ibv_rc_pingpong -g 1 -n 10 "$1" 2>&1); do
        case $ping in
        *"Couldn't connect to $1"*) sleep 0.2 ;;
        *) echo "$ping" >&2 && exit 1 ;;
        esac
    done
    echo "$ping" | sed -n 's/.*remote address.*::ffff:/reached: /p'
}

case $LAB_HOST in
# This command ends at once, and its guest must stay: it holds a server, and the hub.
0) ibv_rc_pingpong -g 1 -n 10 & ;;
1) ibv_rc_pingpong -g 1 -n 10 && exit 7 ;;
2) reach host1 && reach host0 ;;
esac
