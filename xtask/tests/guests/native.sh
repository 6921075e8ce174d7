#!/bin/sh
# A guest stands in for a host that has a device. $1 is xtask.
cd "$(mktemp -d)" || exit

# A write made in another guest would not be seen here.
"$1" rxe -- sh -c 'echo written here >note; exit 9'
status=$?
cat note
echo "failing: $status"

"$1" rxe -- no-such-program
echo "absent: $?"

"$1" rxe --timeout 1 -- sleep 1000
echo "hanging: $?"
