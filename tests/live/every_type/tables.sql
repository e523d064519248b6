-- A column of every type, and the shapes of table that plugins and formats tell apart.
CREATE EXTENSION postgis;
CREATE EXTENSION hstore;
CREATE EXTENSION ltree;
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('calm', 'busy');
CREATE DOMAIN price AS numeric(8, 2);

CREATE TABLE kinds (
    id int PRIMARY KEY, required text NOT NULL,
    b bool, i2 int2, i8 int8, o oid, f4 float4, f8 float8,
    n numeric, n2 numeric(30, 4), n0 numeric(5), dom price, m money,
    c char(4), vc varchar(20), t text, ci citext, bin bytea,
    d date, t0 time(0), t3 time(3), t6 time, tz timetz,
    ts3 timestamp(3), ts6 timestamp, tstz timestamptz, iv interval,
    u uuid, j json, jb jsonb, x xml, e mood, h hstore, lt ltree, tv tsvector,
    ip inet, net cidr, mac macaddr, mac8 macaddr8,
    r4 int4range, r8 int8range, rn numrange, rd daterange, rts tsrange, rtz tstzrange,
    b1 bit(1), b10 bit(10), vb varbit(20), vbn varbit, p point, geom geometry, geog geography,
    a_b bool[], a_i2 int2[], a_i4 int4[], a_i8 int8[], a_o oid[], a_f4 float4[], a_f8 float8[],
    a_n numeric[], a_n2 numeric(6, 2)[], a_t text[], a_vc varchar(5)[], a_d date[], a_tm time[], a_tz timetz[],
    a_ts timestamp[], a_ts3 timestamp(3)[], a_tstz timestamptz[], a_u uuid[], a_jb jsonb[], a_e mood[], a_ip inet[]
);
ALTER TABLE kinds REPLICA IDENTITY FULL;

CREATE TABLE keyless (a int, b text);
ALTER TABLE keyless REPLICA IDENTITY FULL;

CREATE TABLE "Odd-Name" ("2nd key" text, id int, note text, PRIMARY KEY (id, "2nd key"));
ALTER TABLE "Odd-Name" REPLICA IDENTITY FULL;

CREATE TABLE toast (
    id int PRIMARY KEY, n int NOT NULL, label text NOT NULL, note text,
    body text, bin bytea, doc jsonb, words text[], numbers int[]
);
ALTER TABLE toast
    ALTER body SET STORAGE EXTERNAL, ALTER bin SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL,
    ALTER words SET STORAGE EXTERNAL, ALTER numbers SET STORAGE EXTERNAL;
