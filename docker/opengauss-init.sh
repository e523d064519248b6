#!/usr/bin/env bash
# Run once by the openGauss image, on its new cluster. The image logs in with md5; this puts
# the server's own default, sha256, back, and adds the tests' user.
set -euo pipefail

cat >>"$PGDATA/postgresql.conf" <<END
wal_level = logical
max_replication_slots = 40
max_wal_senders = 40
max_connections = 300
password_encryption_type = 2
enable_ustore = on
enable_thread_pool = $THREAD_POOL
fsync = off
END
cat >"$PGDATA/pg_hba.conf" <<END
local all         all           trust
host  all         all 0.0.0.0/0 sha256
host  replication all 0.0.0.0/0 sha256
END
gs_ctl reload -D "$PGDATA"
until [[ $(gsql -d postgres -At -c 'SHOW password_encryption_type') == 2 ]]; do sleep 0.2; done
gsql -d postgres -v ON_ERROR_STOP=1 \
    -c "CREATE USER tester SYSADMIN REPLICATION CREATEDB CREATEROLE PASSWORD '$GS_PASSWORD'"
