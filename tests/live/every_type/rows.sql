-- Run once before the snapshot and once after it, with another number for each :id.
INSERT INTO kinds VALUES (
    :id, 'r',
    true, -32768, 9007199254740993, 4294967295, 0.1, 0.1::float8 + 0.2::float8,
    2.50, -12345678901234567890123456.0001, 128, 0.5, -1234.56,
    'ab', '数据', E'tab\tline\n"slash\\', 'Mixed', '\x00ff10',
    '2024-02-29', '08:05:00', '08:05:00.25', '23:59:59.999999', '01:05:00.5+08',
    '2024-03-09 08:05:00.25', '1969-12-31 23:59:59.9995', '2024-03-09 16:05:00.25+08', '1 year 2 mons 3 days 04:05:06.5',
    '0e37df36-f698-11e6-8dd4-cb9ced3df976', '{"k":  1}', '{"k": [1, 0.5]}', '<a>b</a>', 'busy',
    'a=>1, "b c"=>NULL, "q\""=>"\\"', 'top.leaf', 'a fat cat',
    '192.168.0.1/24', '10.0.0.0/8', '08:00:2b:01:02:03', '08:00:2b:01:02:03:04:05',
    '[1,5)', 'empty', '(0.5,)', '[2024-01-01,2024-02-01)', '[2024-01-01 08:00,)', '[2024-01-01 08:00+08,)',
    '1', '1000000011', '101', '100000000', '(1.5,-2)', 'SRID=4326;POINT(1 2)', 'LINESTRING(0 0, 1 1)',
    '{t,NULL}', '{1}', '{1,NULL,3}', '{}', '{7}', '{0.5}', '{1e300}',
    '{1.50,NULL}', '{1.5,-2}', '{"a b","NULL",NULL,"q\"\\"}', '{x}', '{2024-02-29}', '{08:05:00.25}', '{08:05:00+02}',
    '{"2024-03-09 08:05:00.25"}', '{"2024-03-09 08:05:00.25"}', '{"2024-03-09 08:05:00+00"}',
    '{0e37df36-f698-11e6-8dd4-cb9ced3df976}', '{"{\"k\": 1}"}', '{calm,busy}', '{::1}'
);
INSERT INTO kinds (id, required) VALUES (:id + 1, '');
INSERT INTO kinds (id, required, f4, f8, n, n2, n0, m, bin, d, t6, tz, ts3, ts6, tstz, iv, h, b1, b10, vb, geom)
VALUES
    (:id + 2, '', 'NaN', '-Infinity', 'NaN', 'NaN', 0, 0, '', '1969-12-31', '00:00', '23:00-03:30',
     'infinity', '-infinity', 'infinity', '-1 year -2 days +03:00:00.000001', '', '0', '0000000000', '', 'POINT EMPTY'),
    (:id + 3, '', 1e10, 1e-7, 1200, 0.0001, -128, 92233720368547758.07, NULL, '0044-03-15 BC', '24:00', '12:00+00',
     '1969-12-31 23:59:59.999', '0044-03-15 12:00 BC', '0044-03-15 12:00+00 BC', '-00:00:01.5', NULL, NULL, '0000000001',
     '00000000100000000', 'POINT Z (1 2 3)'),
    (:id + 4, '', 0, 3, -0.000000000000000000000000000001, 0, -129, NULL, NULL, '12024-01-01', NULL, NULL,
     '12024-01-01', '1500-01-01', '12024-01-01 00:00+00', '0', NULL, NULL, NULL, NULL, NULL),
    (:id + 5, '', NULL, NULL, 0.00, NULL, NULL, NULL, NULL, 'infinity', NULL, NULL,
     NULL, NULL, '2024-01-01 00:00+00', '100:00:00', NULL, NULL, NULL, NULL, NULL);
INSERT INTO keyless VALUES (:id, 'a');
INSERT INTO "Odd-Name" VALUES ('k', :id, NULL);
INSERT INTO toast VALUES (
    :id, 1, 'l', 'n', repeat('x', 2100), repeat('y', 2100)::bytea, to_jsonb(repeat('z', 2100)),
    ARRAY[repeat('w', 2100)], array_fill(1, ARRAY[600])
);
