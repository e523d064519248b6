//! Connections, login, replication and catalogs: all that differs between the two servers.
