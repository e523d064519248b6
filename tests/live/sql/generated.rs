//! Random expressions, computed by the `Sql` transform and by PostgreSQL.
//!
//! Expressions grow from the bottom up, and only one that fails for no row becomes an operand. So the order of
//! evaluation cannot matter, and both sides must fail for exactly the same rows.

use std::collections::HashMap;

use fastrand::Rng;
use gauss_cdc::internals::{compute, quote_literal, sample};

use crate::support::*;

const EXPRESSIONS: usize = 2000;
const ROWS: usize = 16;
const ZONE: &str = "America/New_York";

/// A letter for each kind of operand, its type, and values that its two columns take besides NULL.
const KINDS: &[(char, &str, &[&str])] = &[
    ('b', "bool", &["t", "f"]),
    ('i', "int4", &["0", "1", "-1", "7", "-12", "100", "46341", "2147483647", "-2147483648"]),
    ('l', "int8", &["0", "3", "-5", "4294967296", "9223372036854775807", "-9223372036854775808"]),
    ('k', "int4", &["-3", "-1", "0", "1", "2", "3", "5", "13"]),
    (
        'n',
        "numeric",
        &[
            "0",
            "0.00",
            "1.0",
            "-0.5",
            "2.50",
            "9999.995",
            "-0.00012",
            "10000",
            "12345678901234567890.123456789",
        ],
    ),
    ('f', "float8", &["0", "1", "-2.5", "0.1", "3.5", "1e10", "-1e-5"]),
    ('s', "text", &["", "a", "ab", "Ab c", " a ", "banana", "a%", "_b%", "%a%a", "中文😀", "12", " -3.50"]),
    ('d', "date", &["2024-02-29", "2023-12-31", "2021-01-03", "2000-01-31", "1969-07-20", "2024-03-10"]),
    (
        't',
        "timestamp",
        &["2024-02-29 00:00", "2024-12-30 23:59:59.999999", "1969-12-31 12:30:45.5", "2001-03-31 08:05"],
    ),
    (
        'z',
        "timestamptz",
        &["2024-03-10 03:30+00", "2024-03-10 12:00+00", "2024-11-03 17:00:01.25+00", "1999-01-01 04:00+00"],
    ),
];

const LITERALS: &[(char, &[&str])] = &[
    ('b', &["TRUE", "FALSE"]),
    ('i', &["0", "2", "-3", "1000"]),
    ('l', &["5000000000"]),
    ('k', &["0", "1", "2", "4"]),
    ('n', &["0.1", "3.00", "-7.125", "1e3"]),
    ('s', &["CAST('a' AS TEXT)", "CAST('%' AS TEXT)", "CAST('n_' AS TEXT)"]),
];

/// The result's kind, the expression, and after `~` PostgreSQL's words for it where they differ. `$i` is an operand
/// of that kind; `$x` is one of any kind, the same throughout; and `$e` is an exact number. Both have them in one order.
const TEMPLATES: &str = r#"
b $b AND $b
b $b OR $b
b NOT $b OR $b AND NOT $b
b $b IS TRUE
b $b IS NOT FALSE
b $x IS NULL
b $x IS NOT NULL
b $x = $x
b $x <> $x
b $x < $x
b $x >= $x
b $e <= $e
b $e > $f
b $e = $e
b $d < $t
b $t >= $z
b $x IS DISTINCT FROM $x AND $b
b $x BETWEEN $x AND $x
b $e NOT BETWEEN $e AND $e OR $b
b $x IN ($x, $x, $x)
b $e NOT IN ($e, 0, 1.0, 7)
b $i IN (100, 1, NULL, 0)
b $s LIKE $s
b $s NOT LIKE '%a_%'
b $s ILIKE $s
x CASE WHEN $b THEN $x WHEN $b THEN $x END
x CASE $e WHEN $e THEN $x ELSE $x END
x COALESCE($x, $x)
x NULLIF($x, $x)
n COALESCE($i, $n)
i $i + $i
i $i - $k * $i
i $i / $i
i $i % $i
i -$i
i ABS($i)
l $l + $i
l $l * $k
l $l / $i - $k
l MOD($l, $l)
n $n + $e
n $e - $n
n $n * $e
n $n / $e
n $e / $n
n $e % $n
n $n * $n * $n / $n
n -$n
n ABS($n)
n ROUND($n)
n ROUND($n, $k)
n TRUNC($n, $k)
n CEIL($n)
n FLOOR($n)
k SIGN($n) ~ sign($n)::int
f $f + $e
f $f * $f
f $f / $f
f FLOOR($f)
f SQRT(ABS($f))
i CAST($e AS INT)
i CAST($f AS INT)
i CAST($s AS INT)
i CAST($b AS INT)
i CAST(CAST($e AS SMALLINT) AS INT)
l CAST($n AS BIGINT)
n CAST($e AS DECIMAL(6, 2))
n CAST($s AS DECIMAL)
f CAST($e AS DOUBLE PRECISION)
s CAST($e AS TEXT)
s CAST($b AS TEXT)
s CAST($t AS TEXT)
d CAST($z AS DATE)
t CAST($z AS TIMESTAMP)
z CAST($d AS TIMESTAMPTZ)
s $s || $k + 1 || $s
s CONCAT($s, $e, $d)
s CONCAT_WS('-', $s, $s)
s UPPER($s)
s LOWER($s)
s LEFT($s, $k)
s RIGHT($s, $k)
s SUBSTRING($s, ABS($k) + 1, ABS($k))
s LPAD($s, $k, 'x中')
s RPAD($s, $k)
s TRIM($s)
s TRIM($s, $s) ~ btrim($s, $s)
s LTRIM($s, $s)
s RTRIM($s, $s)
s REPLACE($s, $s, $s)
s TRANSLATE($s, $s, $s)
s REPEAT($s, $k)
s MD5($s)
s REGEXP_REPLACE($s, '([ab])n?', '<$1>') ~ regexp_replace($s, '([ab])n?', '<\1>', 'g')
l LENGTH($s) ~ length($s)::int8
l OCTET_LENGTH($s) ~ octet_length($s)::int8
i ASCII($s)
i INSTR($s, $s) ~ strpos($s, $s)
d DATEADD($d, $k, 'MONTH') ~ ($d + $k * interval '1 month')::date
t DATEADD($t, $k, 'YEAR') ~ $t + $k * interval '1 year'
t DATEADD($d, $k, 'MINUTE') ~ $d + $k * interval '1 minute'
z DATEADD($z, $k, 'DAY') ~ $z + $k * interval '1 day'
z DATEADD($z, $k * 24, 'HOUR') ~ $z + $k * interval '24 hours'
l DATEDIFF($d, $t) ~ -($d - $t::date)::int8
l DATEDIFF($z, $z, 'SECOND') ~ -trunc(extract(epoch FROM $z - $z))::int8
t DATE_TRUNC($t, 'WEEK') ~ date_trunc('week', $t)
t DATE_TRUNC($t, 'QUARTER') ~ date_trunc('quarter', $t)
z DATE_TRUNC($z, 'DAY') ~ date_trunc('day', $z)
z DATE_TRUNC($z, 'HOUR') ~ date_trunc('hour', $z)
i EXTRACT(WEEK FROM $d) ~ extract(week FROM $d)::int
i EXTRACT(ISOYEAR FROM $t) ~ extract(isoyear FROM $t)::int
i EXTRACT(CENTURY FROM $d) ~ extract(century FROM $d)::int
i EXTRACT(DOW FROM $z) ~ extract(dow FROM $z)::int
i EXTRACT(MICROSECONDS FROM $t) ~ extract(microseconds FROM $t)::int
i DAY_OF_YEAR($z) ~ extract(doy FROM $z)::int
i HOUR($z) ~ extract(hour FROM $z)::int
s FORMATDATETIME($z, 'EEE dd MMM yyyy hh:mm:ss.SSS a') ~ to_char($z, 'Dy DD Mon YYYY HH12:MI:SS.MS AM')
"#;

/// Our words and PostgreSQL's.
type Pair = [String; 2];

struct Generator {
    random: Rng,
    operands: HashMap<char, Vec<Pair>>,
}

impl Generator {
    fn new(random: Rng) -> Self {
        let columns =
            KINDS.iter().flat_map(|&(kind, ..)| [1, 2].map(|number| (kind, format!("{kind}{number}"))));
        let literals =
            LITERALS.iter().flat_map(|&(kind, texts)| texts.iter().map(move |text| (kind, text.to_string())));
        let mut generator = Self { random, operands: HashMap::new() };
        columns.chain(literals).for_each(|(kind, text)| generator.keep(kind, [text.clone(), text]));
        generator
    }

    fn keep(&mut self, kind: char, [ours, theirs]: Pair) {
        let collation = if kind == 's' { " COLLATE \"C\"" } else { "" };
        if ours.len() < 120 {
            self.operands
                .entry(kind)
                .or_default()
                .push([format!("({ours})"), format!("(({theirs}){collation})")]);
        }
    }

    fn expression(&mut self, template: &str) -> (char, Pair) {
        let any = self.random.choice(KINDS).unwrap().0;
        let (kind, words) = (template.chars().next().unwrap(), &template[2..]);
        let (ours, theirs) = words.split_once(" ~ ").unwrap_or((words, words));
        let mut pair = [ours.to_owned(), theirs.to_owned()];
        for letter in
            ours.split('$').skip(1).filter_map(|rest| rest.chars().next()).filter(char::is_ascii_alphabetic)
        {
            let kind = match letter {
                'x' => any,
                'e' => self.random.choice(['i', 'l', 'k', 'n']).unwrap(),
                kind => kind,
            };
            // The columns come first, and are chosen more often than what was made of them.
            let operands = &self.operands[&kind];
            let among = if self.random.bool() { 2 } else { operands.len() };
            let operand = &operands[self.random.usize(..among)];
            pair = [0, 1].map(|side| pair[side].replacen(&format!("${letter}"), &operand[side], 1));
        }
        (if kind == 'x' { any } else { kind }, pair)
    }
}

pub async fn expressions_give_what_postgres_computes(server: Server) {
    let seed = setting("SEED").unwrap_or(1);
    let (db, mut random) = (server.database().await, Rng::with_seed(seed));
    let columns = KINDS
        .iter()
        .flat_map(|&(kind, ty, values)| [1, 2].map(|number| (format!("{kind}{number}"), ty, values)));
    let columns: Vec<_> = columns.collect();
    let declared = Vec::from_iter(columns.iter().map(|(name, ty, _)| format!("{name} {ty}"))).join(", ");
    db.execute(&format!("CREATE TABLE t (id int, {declared})")).await;
    for id in 0..ROWS {
        let values = columns.iter().map(|(.., values)| match random.u8(..8) {
            0 => "NULL".to_owned(),
            _ => quote_literal(random.choice(*values).unwrap()),
        });
        db.execute(&format!("INSERT INTO t VALUES ({id}, {})", Vec::from_iter(values).join(", "))).await;
    }
    let records = db.query("SELECT * FROM t ORDER BY id").await;
    let rows = Vec::from_iter(records.iter().map(|record| record.fields().skip(1).collect()));
    let table = sample::table("t", &Vec::from_iter(columns.iter().map(|(name, ty, _)| (&**name, *ty))));

    // Whether PostgreSQL fails as we do, or else gives the value and the digits that we give.
    db.execute(&format!(
        "SET TimeZone = '{ZONE}';
         CREATE FUNCTION outcome(expression text, id int, ours text, type text) RETURNS text LANGUAGE plpgsql AS $$
         DECLARE theirs text; is_same bool;
         BEGIN
             EXECUTE format('SELECT v::text, v IS NOT DISTINCT FROM $1::%s FROM (SELECT %s FROM t WHERE id = $2) s (v)',
                            type, expression) INTO theirs, is_same USING ours, id;
             RETURN CASE WHEN is_same AND (type <> 'numeric' OR theirs IS NOT DISTINCT FROM ours) THEN 'same'
                         ELSE 'gives ' || coalesce(theirs, 'NULL') END;
         EXCEPTION WHEN data_exception THEN RETURN 'fails';
         END $$"
    ))
    .await;

    let (mut generator, mut wrong, mut failures) = (Generator::new(random), Vec::new(), 0);
    for template in TEMPLATES.trim().lines().cycle().take(EXPRESSIONS) {
        let (kind, [ours, theirs]) = generator.expression(template);
        let values = compute(&ours, &table, ZONE, &rows).unwrap_or_else(|error| {
            assert!(error.contains("for every row"), "{ours}: {error}");
            vec![Err(error); ROWS]
        });
        let ty = KINDS.iter().find(|(letter, ..)| *letter == kind).unwrap().1;
        let given = values
            .iter()
            .map(|value| value.clone().ok().flatten().map_or("NULL".to_owned(), |it| quote_literal(&it)));
        let sql = format!(
            "SELECT outcome({}, (id - 1)::int, ours, '{ty}') FROM unnest(ARRAY[{}]::text[]) WITH ORDINALITY u (ours, id)",
            quote_literal(&theirs),
            Vec::from_iter(given).join(", "),
        );
        let verdicts = db.column(&sql).await;
        let differs = |&id: &usize| verdicts[id] != if values[id].is_ok() { "same" } else { "fails" };
        if let Some(id) = (0..ROWS).find(differs) {
            wrong.push(format!(
                "{ours} gives {:?}, PostgreSQL {}, for {:?}",
                values[id], verdicts[id], rows[id]
            ));
        } else if values.iter().all(Result::is_ok) {
            generator.keep(kind, [ours, theirs]);
        } else {
            failures += 1;
        }
    }
    assert!(
        wrong.is_empty(),
        "seed {seed}, {} differ:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(20)].join("\n")
    );
    assert!((20..EXPRESSIONS / 4).contains(&failures), "{failures} expressions failed on both sides");
}
