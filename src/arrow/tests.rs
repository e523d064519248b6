use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float64Type, Int16Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::DataType as ArrowType;

use super::*;
use crate::model::sample::{insert, table};
use crate::model::{Column, ColumnType, DataType, Datum, Value};
use crate::testing::{Changes, TableBuilder};

fn convert(mut converter: ArrowConverter, batch: &Batch) -> Result<Vec<TableBatch>> {
    converter.push(batch)?;
    converter.take()
}

fn one_value(ty: ColumnType, text: &str) -> Batch {
    let table = Table::new(TableName::new("d", "s", "t"), vec![Column::new("v", ty)], Vec::new());
    insert(&Arc::new(table), &[Datum::Text(text.as_bytes())])
}

fn named(name: &str) -> ColumnType {
    table("t", &[("v", name)]).columns()[0].ty.clone()
}

fn column(ty: ColumnType, text: &str) -> ArrayRef {
    let column =
        Arc::clone(convert(ArrowConverter::new(), &one_value(ty, text)).unwrap()[0].records.column(0));
    column.to_data().validate_full().unwrap();
    column
}

fn value<T: ArrowPrimitiveType>(ty: &str, text: &str) -> T::Native {
    column(named(ty), text).as_primitive::<T>().value(0)
}

fn strings(array: &dyn Array) -> Vec<&str> {
    array.as_string::<i32>().iter().map(Option::unwrap).collect()
}

/// Each row as its operation and its first column.
fn changes(batch: &TableBatch) -> Vec<String> {
    let rows =
        strings(&batch.records["_op"]).into_iter().zip(batch.records.column(0).as_primitive::<Int32Type>());
    rows.map(|(op, id)| format!("{op}{}", id.map(|id| id.to_string()).unwrap_or_default())).collect()
}

fn builder(name: &str) -> TableBuilder {
    TableBuilder::new(TableName::new("d", "s", name))
}

#[test]
fn numbers_keep_every_digit() {
    assert_eq!(value::<Int16Type>("int2", "-32768"), i16::MIN);
    assert_eq!(value::<Int64Type>("int8", "-9223372036854775808"), i64::MIN);
    assert_eq!(value::<Decimal128Type>("bigint unsigned", "18446744073709551615"), i128::from(u64::MAX));
    assert!(value::<Float64Type>("float8", "NaN").is_nan());
    for (declared, text, stored, units) in [
        ((12, 4), "-.25", (12, 4), -2500),
        ((38, 0), &*"9".repeat(38), (38, 0), 10_i128.pow(38) - 1),
        ((2, 2), "0.5000", (3, 2), 50),
        ((5, -2), "9999900", (7, 0), 9_999_900),
        ((2, 5), "0.00099", (6, 5), 99),
    ] {
        let column = column(ColumnType::numeric(declared.0, declared.1), text);
        assert_eq!(column.data_type(), &ArrowType::Decimal128(stored.0, stored.1));
        assert_eq!(column.as_primitive::<Decimal128Type>().value(0), units);
    }
}

#[test]
fn numbers_without_a_decimal_type_are_text() {
    for (ty, text, expected) in [
        (named("numeric"), "-.000000000000000000000000000001", "-0.000000000000000000000000000001"),
        (named("numeric"), "NaN", "NaN"),
        (ColumnType::numeric(39, 1), "1.0", "1.0"),
        (ColumnType::numeric(1000, -1000), "0", "0"),
        (named("int16"), "-5", "-5"),
    ] {
        assert_eq!(strings(&column(ty, text)), [expected]);
    }
}

#[test]
fn times_count_from_the_epoch_and_infinities_are_the_extremes() {
    assert_eq!(value::<Date32Type>("date", "1969-12-31"), -1);
    assert_eq!(value::<Date32Type>("date", "0001-12-31 BC"), -719_163);
    assert_eq!(value::<Date32Type>("date", "infinity"), i32::MAX);
    assert_eq!(value::<Time64MicrosecondType>("time", "00:00:01.25"), 1_250_000);
    assert_eq!(value::<TimestampMicrosecondType>("timestamp", "1969-12-31 23:59:59.9995"), -500);
    assert_eq!(value::<TimestampMicrosecondType>("timestamptz", "1970-01-01 08:00:01+08"), 1_000_000);
    assert_eq!(value::<TimestampMicrosecondType>("timestamptz", "-infinity"), -i64::MAX);
}

#[test]
fn arrays_are_lists() {
    let list = |ty, text| column(named(ty), text).as_list::<i32>().value(0);
    assert_eq!(Vec::from_iter(list("int4[]", "[0:1]={7,NULL}").as_primitive::<Int32Type>()), [Some(7), None]);
    assert_eq!(strings(&list("text[]", r#"{"a \"b\"","NULL"}"#)), ["a \"b\"", "NULL"]);
    assert_eq!(list("bytea[]", r#"{"\\x00ff"}"#).as_binary::<i32>().value(0), [0, 255]);
    assert!(list("date[]", "{}").is_empty());
}

#[test]
fn a_value_that_does_not_fit_is_refused_until_its_column_is_text() {
    for (ty, text, as_text) in [
        (ColumnType::numeric(5, 2), "NaN", "NaN"),
        (ColumnType::numeric(5, 2), "1.234", "1.234"),
        (ColumnType::numeric(5, 2), "1000", "1000"),
        (named("int2"), "32768", "32768"),
        (named("int8"), "9223372036854775808", "9223372036854775808"),
        (named("int4[]"), "{{1},{2}}", "[[1],[2]]"),
        (named("time"), "24:00:00", "24:00:00.000000"),
        (named("time"), "-838:59:59", "-838:59:59.000000"),
        (named("date"), "0000-00-00", "0000-00-00"),
        (named("timestamp"), "294276-12-31 00:00:00", "+294276-12-31T00:00:00.000000"),
        (named("timestamp"), "2024-03-09 08:05:00.000000001", "2024-03-09T08:05:00.000000001"),
    ] {
        let (batch, mut converter) = (one_value(ty, text), ArrowConverter::new());
        let error = converter.push(&batch).unwrap_err().to_string();
        assert!(error.contains(text) && error.ends_with("add \"t.v\" to `text_columns`"), "{error}");
        assert!(converter.take().is_err());
        for name in ["v", "t.v", "s.t.v", "d.s.t.v"] {
            let taken = convert(ArrowConverter::new().with_text_columns([name]), &batch).unwrap();
            assert_eq!(strings(taken[0].records.column(0)), [as_text]);
        }
    }
}

#[test]
fn damaged_text_is_an_error_and_no_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let alphabet = ['{', '}', ',', '"', '\\', '-', '.', '0', '9', ':', 'é'];
    let types =
        ["bool", "int4", "float4", "bytea", "date", "time", "timestamptz", "int4[]", "text[]"].map(named);
    for ty in types.into_iter().chain([ColumnType::numeric(38, 20)]) {
        assert!(convert(ArrowConverter::new(), &one_value(ty.clone(), "-")).is_err());
        for _ in 0..300 {
            let text: String = (0..random.usize(..12)).filter_map(|_| random.choice(alphabet)).collect();
            for taken in convert(ArrowConverter::new(), &one_value(ty.clone(), &text)).into_iter().flatten() {
                taken.records.column(0).to_data().validate_full().unwrap();
            }
        }
    }
}

#[test]
fn each_table_gets_its_changes_in_order_under_rising_positions() {
    let keyed = builder("keyed").key_column("id", DataType::Int).build();
    let keyless = builder("keyless").column("n", DataType::Int).build();
    let [one, two] = [[Value::Int(1)], [Value::Int(2)]];
    let mut made = Changes::default();
    made.insert(&keyed, &one).begin(7).update(&keyless, &one, &two).update(&keyed, &one, &one);
    made.update(&keyed, &one, &two).schema(&keyed, &keyed).truncate(&keyed).delete(&keyless, &two).commit();
    let taken = convert(ArrowConverter::new(), &made.take().unwrap()).unwrap();
    assert_eq!(changes(&taken[0]), ["I1", "U1", "D1", "I2", "T"]);
    assert_eq!(changes(&taken[1]), ["D1", "I2", "D2"]);
    let expected = [0, 1, 11].map(|ordinal| Position { commit: 1, ordinal }.to_string());
    assert_eq!(strings(&taken[1].records["_pos"]), expected);
    let metadata = |index: usize, key| taken[index].records.schema().metadata()[key].clone();
    assert_eq!([metadata(0, "gauss_cdc.table"), metadata(0, "gauss_cdc.key")], ["d.s.keyed", r#"["id"]"#]);
    assert_eq!(metadata(1, "gauss_cdc.key"), "[]");
}

#[test]
fn columns_named_like_ours_get_out_of_the_way() {
    let table = table("t", &[("_op", "text"), ("_op_", "text"), ("_TS", "text"), ("_post", "text")]);
    let schema =
        convert(ArrowConverter::new(), &insert(&table, &[Datum::Null; 4])).unwrap()[0].records.schema();
    let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["_op_", "_op__", "_TS_", "_post", "_op", "_pos", "_ts"]);
    assert_eq!(schema.metadata()["gauss_cdc.key"], r#"["_op_"]"#);
}

#[test]
fn an_update_takes_what_it_left_out_from_its_old_image() {
    let table = builder("t").key_column("id", DataType::Int).column("n", DataType::Int).build();
    let (old, new) = ([Value::Int(1), Value::Int(7)], [Value::Int(1), Value::Absent]);
    let taken =
        convert(ArrowConverter::new(), &Changes::default().update(&table, &old, &new).take().unwrap());
    assert_eq!(Vec::from_iter(taken.unwrap()[0].records["n"].as_primitive::<Int32Type>()), [Some(7)]);
}

#[test]
fn a_row_that_may_have_had_a_value_must_not_lack_it() {
    let table = builder("t").key_column("id", DataType::Int).column("body", DataType::String).build();
    let row = [Value::Int(1), Value::Absent];
    let deleted = convert(ArrowConverter::new(), &Changes::default().delete(&table, &row).take().unwrap());
    assert!(deleted.unwrap()[0].records["body"].is_null(0));
    let inserted = convert(ArrowConverter::new(), &Changes::default().insert(&table, &row).take().unwrap());
    assert!(inserted.unwrap()[0].records["body"].is_null(0));
    let updated =
        convert(ArrowConverter::new(), &Changes::default().update(&table, &row, &row).take().unwrap());
    assert!(updated.unwrap_err().to_string().contains("has no value for column body"));
}
