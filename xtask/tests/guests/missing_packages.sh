#!/bin/sh
# Asks for a guest as an ordinary user, whose package manager knows of no installed package.
set -eu
mkdir -m 755 /bare
ln -s /bin/false /bare/dpkg-query
ln -s /bin/false /bare/rpm

# The guest's own copy of xtask, since the checkout may be closed to this user.
cd /
PATH=/bare:$PATH setpriv --reuid 65534 --regid 65534 --clear-groups /.lab/xtask rxe --hosts 1 -- true
