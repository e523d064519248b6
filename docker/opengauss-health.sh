#!/usr/bin/env bash
# Succeeds once the openGauss image runs its final server, and the tests' user can log in.
set -euo pipefail

# The server that runs the set-up script is a child of the entry point. The final one takes its place.
read -r pid <"$PGDATA/postmaster.pid"
((pid == 1))
home=${GAUSSHOME:-/usr/local/opengauss}
LD_LIBRARY_PATH=$home/lib "$home/bin/gsql" -h 127.0.0.1 -d postgres -U tester -W "$GS_PASSWORD" -c 'SELECT 1'
