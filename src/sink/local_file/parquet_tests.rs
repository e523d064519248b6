use std::fs::{self, File};
use std::path::{Path, PathBuf};

use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use super::tests::{HOUR, commit, context, numbers, open, options};
use super::*;
use crate::job::{Codec, ExistingFiles, FileFormat, ParquetOptions};
use crate::model::sample::{ids, insert, table};
use crate::model::{Datum, ErrorKind};

fn parquet(root: &Path, codec: Codec) -> LocalFileSink {
    LocalFileSink {
        format: FileFormat::Parquet(ParquetOptions { codec, text_columns: Vec::new() }),
        rows_per_file: 1000,
        roll_interval: HOUR,
        existing: ExistingFiles::NoChanges,
        ..options(root, "")
    }
}

fn published(root: &Path) -> Vec<PathBuf> {
    let mut paths = directory::list(root).unwrap();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    paths.sort();
    paths
}

fn reader(path: &Path) -> ParquetRecordBatchReaderBuilder<File> {
    ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap()
}

/// Each file's rows, as the first column and the ordinal of `_pos`.
fn rows(root: &Path) -> Vec<Vec<(i64, u64)>> {
    let of_file = |path: &PathBuf| {
        let mut rows = Vec::new();
        for records in reader(path).build().unwrap().map(Result::unwrap) {
            let positions =
                records["_pos"].as_string::<i32>().iter().map(|it| it.unwrap().parse::<u64>().unwrap());
            rows.extend(
                records.column(0).as_primitive::<Int64Type>().values().iter().copied().zip(positions),
            );
        }
        rows
    };
    published(root).iter().map(of_file).collect()
}

fn private_files(root: &Path) -> usize {
    fs::read_dir(root.join(".gauss-cdc-job")).unwrap().count()
}

#[tokio::test]
async fn commits_add_to_one_file_in_every_codec() {
    let codecs = [Codec::None, Codec::Snappy, Codec::Gzip, Codec::Lz4, Codec::Zstd];
    for (codec, name) in codecs.into_iter().zip(["UNCOMPRESSED", "SNAPPY", "GZIP", "LZ4_RAW", "ZSTD"]) {
        let root = tempfile::tempdir().unwrap();
        let (mut sink, _) = open(&parquet(root.path(), codec), "job").await;
        commit(&mut sink, ids([(&numbers("a"), 1)]), "first").await;
        commit(&mut sink, ids([(&numbers("a"), 2)]), "second").await;
        assert!(published(root.path()).is_empty());
        sink.close().await.unwrap();
        assert_eq!((rows(root.path()), private_files(root.path())), (vec![vec![(1, 1), (2, 2)]], 2));
        let file = reader(&published(root.path())[0]);
        let [group] = file.metadata().row_groups() else { panic!("not one row group") };
        assert!(format!("{:?}", group.column(0).compression()).starts_with(name));
    }
}

#[tokio::test]
async fn another_table_or_schema_starts_a_file() {
    let root = tempfile::tempdir().unwrap();
    let (a, b, renamed) = (numbers("a"), numbers("b"), table("a", &[("key", "int8")]));
    let batch = ids([(&a, 1), (&b, 2), (&numbers("a"), 3), (&renamed, 4), (&b, 5)]);
    commit(&mut open(&parquet(root.path(), Codec::None), "job").await.0, batch, "first").await;
    assert_eq!(rows(root.path()), [vec![(1, 1), (3, 3)], vec![(2, 2), (5, 5)], vec![(4, 4)]]);
}

#[tokio::test]
async fn a_crash_after_a_file_was_encoded_goes_back_to_its_journal() {
    let root = tempfile::tempdir().unwrap();
    let (options, a) = (parquet(root.path(), Codec::Snappy), numbers("a"));
    let (mut sink, _) = open(&options, "job").await;
    commit(&mut sink, ids([(&a, 1)]), "first").await;
    sink.write(ids((2..80_000).map(|id| (&a, id)))).await.unwrap();
    sink.writer().unwrap().call(|_| Ok(())).await.unwrap();
    assert!(root.path().join(".gauss-cdc-job/.0.staged").exists());
    drop(sink);
    assert_eq!(open(&options, "job").await.1, Some(Checkpoint::from_stored("first")));
    assert_eq!((rows(root.path()), private_files(root.path())), (vec![vec![(1, 1)]], 2));
}

#[tokio::test]
async fn positions_rise_across_runs_when_the_sources_fall() {
    let root = tempfile::tempdir().unwrap();
    let (options, a) = (parquet(root.path(), Codec::None), numbers("a"));
    commit(&mut open(&options, "job").await.0, ids([(&a, 50)]), "first").await;
    let (mut sink, _) = open(&options, "job").await;
    commit(&mut sink, ids([(&a, 7), (&a, 8), (&a, 60)]), "restored").await;
    sink.close().await.unwrap();
    assert_eq!(rows(root.path()), [vec![(50, 50)], vec![(7, 51), (8, 52), (60, 60)]]);
}

#[tokio::test]
async fn what_was_committed_before_a_failure_is_published() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, _) = open(&parquet(root.path(), Codec::None), "job").await;
    commit(&mut sink, ids([(&numbers("a"), 1)]), "first").await;
    sink.write(Arc::new(insert(&numbers("a"), &[Datum::Text(b"x")]))).await.unwrap();
    assert_eq!(sink.commit(&Checkpoint::from_stored("second")).await.unwrap_err().kind(), ErrorKind::Fatal);
    sink.close().await.unwrap();
    assert_eq!(rows(root.path()), [[(1, 1)]]);
}

#[tokio::test]
async fn a_new_job_keeps_out_of_an_old_ones_files() {
    let root = tempfile::tempdir().unwrap();
    let options = parquet(root.path(), Codec::None);
    fs::write(root.path().join("notes.txt"), "").unwrap();
    commit(&mut open(&options, "job").await.0, ids([(&numbers("a"), 1)]), "first").await;
    LocalFile::new(options.clone(), 1).forget(&context("job")).await.unwrap();
    assert_eq!(rows(root.path()), [[(1, 1)]]);
    let error = LocalFile::new(options.clone(), 1).open(&context("job")).await.unwrap_err();
    assert!(error.to_string().contains("a dropped one"), "{error}");
    open(&LocalFileSink { existing: ExistingFiles::Allowed, ..options }, "job").await;
}

#[tokio::test]
async fn parquet_does_not_go_on_from_another_format() {
    let root = tempfile::tempdir().unwrap();
    let (parquet, csv) = (parquet(root.path(), Codec::None), options(root.path(), ""));
    commit(&mut open(&parquet, "job").await.0, ids([(&numbers("a"), 1)]), "first").await;
    commit(&mut open(&csv, "job").await.0, ids([(&numbers("a"), 2)]), "second").await;
    assert_eq!(rows(root.path()), [[(1, 1)]]);
    let mut sink = LocalFile::new(parquet, 1);
    let checked = sink.check(&context("job")).await.unwrap_err();
    for error in [checked, sink.open(&context("job")).await.unwrap_err()] {
        assert!(error.to_string().contains("would lack the rows so far"), "{error}");
    }
}

/// As a crash left them: a text file and a journal, each with more than was committed.
#[tokio::test]
async fn opening_publishes_the_open_files_of_a_version_2_manifest() {
    let root = tempfile::tempdir().unwrap();
    let private = root.path().join(".gauss-cdc-job");
    fs::create_dir(&private).unwrap();
    fs::write(private.join(".manifest"), include_str!("manifest-v2.txt")).unwrap();
    fs::write(private.join(".0.journal"), [&include_bytes!("journal-v2.arrows")[..], b"torn"].concat())
        .unwrap();
    fs::write(private.join(".1.staged"), "committed\nnot committed\n").unwrap();
    let (mut sink, checkpoint) = open(&parquet(root.path(), Codec::None), "job").await;
    assert_eq!(checkpoint, Some(Checkpoint::from_stored("second")));
    commit(&mut sink, ids([(&numbers("a"), 0)]), "third").await;
    sink.close().await.unwrap();
    assert_eq!(rows(root.path()), [vec![(1, 1), (2, 2)], vec![(0, 3)]]);
    assert_eq!(fs::read_to_string(root.path().join("00000000000000000001-job.csv")).unwrap(), "committed\n");
}
