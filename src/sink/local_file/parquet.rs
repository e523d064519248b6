//! A Parquet file cannot be read without its footer, nor added to after it. So rows wait in a *journal*, an Arrow
//! IPC stream, which can be appended to and cut back like a text file. Closing the file encodes its journal.
//! That also keeps the encoders' memory to the files that are being closed, however many are open.

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::ArrowError;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::manifest::RESTORE;
use crate::arrow::POSITION;
use crate::durable::file_error;
use crate::job::Codec;
use crate::model::{Error, Result};

/// A row group is held in memory until it is complete.
const ROW_GROUP_SIZE: usize = 32 << 20;

/// What a journal of such records begins with.
pub fn header(records: &RecordBatch) -> Result<Vec<u8>> {
    stream(records).map(|mut stream| std::mem::take(stream.get_mut())).map_err(Error::fatal)
}

/// What a journal holds of these rows.
pub fn entry(records: &RecordBatch, rows: Range<usize>) -> Result<Vec<u8>> {
    let mut stream = stream(records).map_err(Error::fatal)?;
    stream.get_mut().clear();
    stream.write(&records.slice(rows.start, rows.len())).map_err(Error::fatal)?;
    Ok(std::mem::take(stream.get_mut()))
}

fn stream(records: &RecordBatch) -> Result<StreamWriter<Vec<u8>>, ArrowError> {
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    StreamWriter::try_new_with_options(Vec::new(), records.schema_ref(), options)
}

/// Writes the journal's rows to `target`, in place of anything that is there, and makes that durable.
pub fn encode(journal: &Path, target: &Path, codec: Codec) -> Result<()> {
    let damaged = |error: ArrowError| {
        Error::fatal(format!("cannot read {}", journal.display())).because(error).advise(RESTORE)
    };
    let failed = |error: ParquetError| file_error("write", target, io_error(error));
    let input = File::open(journal).map_err(|error| file_error("read", journal, error))?;
    let entries = StreamReader::try_new(BufReader::new(input), None).map_err(damaged)?;
    let schema = entries.schema();
    let metadata = schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let properties = WriterProperties::builder()
        .set_compression(compression(codec))
        .set_column_dictionary_enabled(POSITION.into(), false)
        .set_key_value_metadata(Some(metadata.collect()))
        .build();
    let output = File::create(target).map_err(|error| file_error("write", target, error))?;
    let mut writer = ArrowWriter::try_new(&output, schema, Some(properties)).map_err(failed)?;
    for records in entries {
        writer.write(&records.map_err(damaged)?).map_err(failed)?;
        if writer.in_progress_size() >= ROW_GROUP_SIZE {
            writer.flush().map_err(failed)?;
        }
    }
    writer.close().map_err(failed)?;
    output.sync_data().map_err(|error| file_error("write", target, error))
}

fn compression(codec: Codec) -> Compression {
    match codec {
        Codec::None => Compression::UNCOMPRESSED,
        Codec::Snappy => Compression::SNAPPY,
        Codec::Gzip => Compression::GZIP(Default::default()),
        // Readers disagree on the framing of the older `LZ4`.
        Codec::Lz4 => Compression::LZ4_RAW,
        Codec::Zstd => Compression::ZSTD(Default::default()),
    }
}

/// Keeps the kind of an I/O error, such as a full disk.
fn io_error(error: ParquetError) -> std::io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(std::io::Error::other, |cause| *cause),
        other => std::io::Error::other(other),
    }
}
