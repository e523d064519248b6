//! Arrow values as Python's own.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::DataType;
use chrono::{DateTime, Datelike, TimeDelta};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDate, PyDateTime, PyTime, PyType, PyTzInfo};

const MICROS_IN_DAY: i64 = 86_400_000_000;

pub fn get<'py>(py: Python<'py>, array: &dyn Array, index: usize) -> PyResult<Bound<'py, PyAny>> {
    static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    match array.data_type() {
        _ if array.is_null(index) => py.None().into_bound_py_any(py),
        DataType::Boolean => array.as_boolean().value(index).into_bound_py_any(py),
        DataType::Int16 => number::<Int16Type>(array, index).into_bound_py_any(py),
        DataType::Int32 => number::<Int32Type>(array, index).into_bound_py_any(py),
        DataType::Int64 => number::<Int64Type>(array, index).into_bound_py_any(py),
        DataType::Float32 => number::<Float32Type>(array, index).into_bound_py_any(py),
        DataType::Float64 => number::<Float64Type>(array, index).into_bound_py_any(py),
        DataType::Decimal128(..) => {
            let digits = array.as_primitive::<Decimal128Type>().value_as_string(index);
            DECIMAL.import(py, "decimal", "Decimal")?.call1((digits,))
        }
        DataType::Binary => array.as_binary::<i32>().value(index).into_bound_py_any(py),
        DataType::Date32 => date(py, number::<Date32Type>(array, index)),
        DataType::Time64(_) => {
            let (hour, minute, second, micros) = clock(number::<Time64MicrosecondType>(array, index));
            PyTime::new(py, hour, minute, second, micros, None)?.into_bound_py_any(py)
        }
        DataType::Timestamp(_, zone) => {
            timestamp(py, number::<TimestampMicrosecondType>(array, index), zone.is_some())
        }
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(index);
            let values: PyResult<Vec<_>> =
                (0..elements.len()).map(|index| get(py, &elements, index)).collect();
            values?.into_bound_py_any(py)
        }
        _ => array.as_string::<i32>().value(index).into_bound_py_any(py),
    }
}

fn number<T: ArrowPrimitiveType>(array: &dyn Array, index: usize) -> T::Native {
    array.as_primitive::<T>().value(index)
}

/// What Python's dates cannot hold is a string, as in the JSON formats.
fn date(py: Python<'_>, days: i32) -> PyResult<Bound<'_, PyAny>> {
    match calendar(days.into()) {
        _ if days.abs() == i32::MAX => infinity(days > 0).into_bound_py_any(py),
        (year @ 1..=9999, month, day) => PyDate::new(py, year, month, day)?.into_bound_py_any(py),
        date => spell(date).into_bound_py_any(py),
    }
}

fn timestamp(py: Python<'_>, micros: i64, is_in_utc: bool) -> PyResult<Bound<'_, PyAny>> {
    let (hour, minute, second, fraction) = clock(micros.rem_euclid(MICROS_IN_DAY));
    match calendar(micros.div_euclid(MICROS_IN_DAY)) {
        _ if micros.abs() == i64::MAX => infinity(micros > 0).into_bound_py_any(py),
        (year @ 1..=9999, month, day) => {
            let zone = is_in_utc.then(|| PyTzInfo::utc(py)).transpose()?;
            PyDateTime::new(py, year, month, day, hour, minute, second, fraction, zone.as_deref())?
                .into_bound_py_any(py)
        }
        date => {
            let zone = if is_in_utc { "Z" } else { "" };
            format!("{}T{hour:02}:{minute:02}:{second:02}.{fraction:06}{zone}", spell(date))
                .into_bound_py_any(py)
        }
    }
}

fn infinity(is_positive: bool) -> &'static str {
    if is_positive { "infinity" } else { "-infinity" }
}

/// The calendar repeats every 400 years, which takes it beyond `chrono`'s range.
fn calendar(unix_days: i64) -> (i32, u8, u8) {
    const DAYS_IN_CYCLE: i64 = 146_097;
    let date = DateTime::UNIX_EPOCH + TimeDelta::days(unix_days % DAYS_IN_CYCLE);
    (date.year() + 400 * (unix_days / DAYS_IN_CYCLE) as i32, date.month() as u8, date.day() as u8)
}

fn spell((year, month, day): (i32, u8, u8)) -> String {
    if year == 0 { format!("0000-{month:02}-{day:02}") } else { format!("{year:+05}-{month:02}-{day:02}") }
}

fn clock(micros: i64) -> (u8, u8, u8, u32) {
    let seconds = micros / 1_000_000;
    ((seconds / 3600) as u8, (seconds / 60 % 60) as u8, (seconds % 60) as u8, (micros % 1_000_000) as u32)
}
