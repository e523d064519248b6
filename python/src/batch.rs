//! A record batch, as the Arrow PyCapsule protocol gives it away.

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, RecordBatchIterator, StructArray};
use gauss_cdc::arrow::TableBatch;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyString};

use crate::values;

/// Consecutive changes of one table: its columns, then `_op`, `_pos` and `_ts`.
#[pyclass(frozen, module = "gauss_cdc")]
pub struct Batch(pub TableBatch);

#[pymethods]
impl Batch {
    /// The table, as `database.schema.table`.
    #[getter]
    fn table(&self) -> String {
        self.0.table.name().to_string()
    }

    /// The columns of the table's key; empty if it has none.
    #[getter]
    fn key(&self) -> Vec<&String> {
        self.0.table.key().iter().map(|&index| self.0.records.schema_ref().field(index).name()).collect()
    }

    /// The rows, as Python's own values.
    fn to_dicts<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let records = &self.0.records;
        let rows: Vec<_> = (0..records.num_rows()).map(|_| PyDict::new(py)).collect();
        for (field, column) in records.schema_ref().fields().iter().zip(records.columns()) {
            let name = PyString::new(py, field.name());
            for (index, row) in rows.iter().enumerate() {
                row.set_item(&name, values::get(py, column, index)?)?;
            }
        }
        Ok(rows)
    }

    fn __len__(&self) -> usize {
        self.0.records.num_rows()
    }

    fn __repr__(&self) -> String {
        format!("<gauss_cdc.Batch table={:?} rows={}>", self.table(), self.__len__())
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(self.0.records.schema_ref().as_ref());
        PyCapsule::new_with_value(
            py,
            schema.map_err(|error| PyValueError::new_err(error.to_string()))?,
            c"arrow_schema",
        )
    }

    /// The protocol lets a producer keep its own schema, and leave a cast to the consumer.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.records.clone()).into_data());
        Ok((self.__arrow_c_schema__(py)?, PyCapsule::new_with_value(py, array, c"arrow_array")?))
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.records.clone())], self.0.records.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}
