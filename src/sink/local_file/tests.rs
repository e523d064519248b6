use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::*;
use crate::job::{ExistingFiles, FileFormat, Template};
use crate::model::sample::{ids, table};
use crate::model::{ErrorKind, Value};
use crate::testing::Changes;

pub const HOUR: Duration = Duration::from_secs(3600);
const MANIFEST_V1: &str = include_str!("manifest-v1.txt");

pub fn options(root: &Path, folder: &str) -> LocalFileSink {
    LocalFileSink {
        path: Template::new(format!("{}/{folder}", root.display())),
        format: FileFormat::Lines(FormatOptions::new(Format::Csv)),
        roll_size: u64::MAX,
        roll_interval: Duration::ZERO,
        rows_per_file: 3,
        header: false,
        row_delimiter: "\n".to_owned(),
        existing: ExistingFiles::Allowed,
        siblings: Vec::new(),
    }
}

pub fn context(id: &str) -> SinkContext {
    SinkContext::new(id, vec![numbers("a")], true)
}

pub fn numbers(name: &str) -> Arc<Table> {
    table(name, &[("id", "int8")])
}

pub async fn open(options: &LocalFileSink, id: &str) -> (LocalFile, Option<Checkpoint>) {
    let mut sink = LocalFile::new(options.clone(), 2);
    let checkpoint = sink.open(&context(id)).await.unwrap();
    (sink, checkpoint)
}

pub async fn commit(sink: &mut LocalFile, batch: Arc<Batch>, checkpoint: &str) {
    sink.write(batch).await.unwrap();
    sink.commit(&Checkpoint::from_stored(checkpoint)).await.unwrap();
}

/// What a reader sees: the text of each file by its path under `root`, in order.
fn visible(root: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with('.') {
        } else if entry.path().is_dir() {
            files.extend(
                visible(&entry.path()).into_iter().map(|(inner, text)| (format!("{name}/{inner}"), text)),
            );
        } else {
            files.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    files
}

fn contents(root: &Path) -> Vec<String> {
    visible(root).into_values().collect()
}

#[tokio::test]
async fn files_roll_in_each_directory_and_appear_only_at_the_commit() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, checkpoint) = open(&options(root.path(), "${table_name}"), "job").await;
    assert_eq!(checkpoint, None);
    let (a, b) = (numbers("a"), numbers("b"));
    sink.write(ids([(&a, 1), (&b, 2), (&a, 3), (&a, 4), (&a, 5)])).await.unwrap();
    sink.writer().unwrap().call(|_| Ok(())).await.unwrap();
    assert_eq!(contents(root.path()), [""; 0]);
    commit(&mut sink, ids([(&b, 6)]), "first").await;
    commit(&mut sink, ids([]), "idle").await;
    let expected = [
        ("a/00000000000000000000-job.csv", "1\n3\n4\n"),
        ("a/00000000000000000002-job.csv", "5\n"),
        ("b/00000000000000000001-job.csv", "2\n6\n"),
    ];
    assert_eq!(visible(root.path()), expected.map(|(name, text)| (name.to_owned(), text.to_owned())).into());
}

#[tokio::test]
async fn opening_discards_what_was_not_committed() {
    let root = tempfile::tempdir().unwrap();
    let (options, a) = (options(root.path(), "out"), numbers("a"));
    let (mut sink, _) = open(&options, "job").await;
    commit(&mut sink, ids([(&a, 1)]), "first").await;
    sink.write(ids((10..20).map(|id| (&a, id)))).await.unwrap();
    assert_eq!(sink.open(&context("job")).await.unwrap(), Some(Checkpoint::from_stored("first")));
    commit(&mut sink, ids([(&a, 2)]), "second").await;
    sink.write(ids((10..20).map(|id| (&a, id)))).await.unwrap();
    drop(sink);

    let (mut sink, checkpoint) = open(&options, "job").await;
    assert_eq!(checkpoint, Some(Checkpoint::from_stored("second")));
    commit(&mut sink, ids([(&a, 3)]), "third").await;
    assert_eq!(contents(root.path()), ["1\n", "2\n", "3\n"]);
    assert_eq!(fs::read_dir(root.path().join("out/.gauss-cdc-job")).unwrap().count(), 2);
}

/// A stored manifest with two files: one was published and read, and a crash left one staged.
fn crashed_between_renames(manifest: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let private = root.path().join(".gauss-cdc-job");
    fs::create_dir(&private).unwrap();
    fs::write(private.join(".manifest"), manifest).unwrap();
    fs::write(private.join(".8.staged"), "committed\n").unwrap();
    fs::write(private.join(".9.staged"), "not committed\n").unwrap();
    root
}

#[tokio::test]
async fn opening_finishes_the_commit_in_a_version_1_manifest() {
    let root = crashed_between_renames(MANIFEST_V1);
    let (mut sink, checkpoint) = open(&options(root.path(), "${table_name}"), "job").await;
    assert_eq!(checkpoint, Some(Checkpoint::from_stored("a \"checkpoint\"")));
    commit(&mut sink, ids([(&numbers("b"), 1)]), "next").await;
    assert_eq!(contents(root.path()), ["committed\n", "1\n"]);
}

#[tokio::test]
async fn a_damaged_or_newer_manifest_is_refused_and_nothing_is_deleted() {
    let newer = crate::durable::seal("gauss-cdc-manifest", 3, "{}");
    for (manifest, reason) in [(&MANIFEST_V1.replace("b/", "c/"), "damaged"), (&newer, "Upgrade")] {
        let root = crashed_between_renames(manifest);
        let mut sink = LocalFile::new(options(root.path(), "${table_name}"), 1);
        let error = sink.open(&context("job")).await.unwrap_err().to_string();
        assert!(error.contains(".manifest") && error.contains(reason), "{error}");
        assert!(root.path().join(".gauss-cdc-job/.8.staged").exists());
    }
}

#[tokio::test]
async fn a_file_in_the_way_is_never_overwritten() {
    let root = crashed_between_renames(MANIFEST_V1);
    fs::create_dir(root.path().join("b")).unwrap();
    fs::write(root.path().join("b/00000000000000000008-job.csv"), "mine").unwrap();
    let mut sink = LocalFile::new(options(root.path(), "${table_name}"), 1);
    assert!(sink.open(&context("job")).await.is_err());
    assert_eq!(contents(root.path()), ["mine"]);
}

#[tokio::test]
async fn names_keep_rising_after_forget_and_under_another_job() {
    let root = tempfile::tempdir().unwrap();
    let (options, a) = (options(root.path(), ""), numbers("a"));
    commit(&mut open(&options, "z").await.0, ids([(&a, 1)]), "old").await;
    let (consumed, _) = visible(root.path()).pop_first().unwrap();
    fs::remove_file(root.path().join(&consumed)).unwrap();
    LocalFile::new(options.clone(), 1).forget(&context("z")).await.unwrap();

    let (mut sink, checkpoint) = open(&options, "z").await;
    assert_eq!(checkpoint, None);
    commit(&mut sink, ids([(&a, 2)]), "new").await;
    commit(&mut open(&options, "a").await.0, ids([(&a, 3)]), "other").await;
    assert_eq!(contents(root.path()), ["2\n", "3\n"]);
    assert!(visible(root.path()).keys().all(|name| *name > consumed));
}

#[tokio::test]
async fn a_second_writer_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let options = options(root.path(), "");
    let _first = open(&options, "job").await;
    let error = LocalFile::new(options, 1).open(&context("job")).await.unwrap_err();
    assert!(error.to_string().starts_with("another run of this job"), "{error}");
}

#[tokio::test]
async fn a_table_name_cannot_leave_or_hide_its_directory() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, _) = open(&options(root.path(), "out/${table_name}"), "job").await;
    let tables = ["..", "../x", "/订单", "a%2Fb", "a/b", "a.b\n"].map(numbers);
    commit(&mut sink, ids(tables.iter().zip(0..)), "first").await;
    let folders: Vec<_> =
        visible(root.path()).keys().map(|name| name.rsplit_once('/').unwrap().0.to_owned()).collect();
    assert_eq!(
        folders,
        ["out/%2E.%2Fx", "out/%2E.", "out/%2F订单", "out/a%252Fb", "out/a%2Fb", "out/a.b%0A"]
    );
}

#[tokio::test]
async fn a_new_header_starts_a_new_file() {
    let root = tempfile::tempdir().unwrap();
    let options = LocalFileSink { header: true, row_delimiter: "\r\n".into(), ..options(root.path(), "") };
    let (old, same, renamed) = (numbers("a"), numbers("a"), table("a", &[("key", "int8")]));
    commit(&mut open(&options, "job").await.0, ids([(&old, 1), (&same, 2), (&renamed, 3)]), "first").await;
    assert_eq!(contents(root.path()), ["id\r\n1\r\n2\r\n", "key\r\n3\r\n"]);
}

#[tokio::test]
async fn tables_with_headers_do_not_end_each_others_files() {
    let root = tempfile::tempdir().unwrap();
    let options = LocalFileSink { header: true, ..options(root.path(), "") };
    let (a, b) = (numbers("a"), table("b", &[("key", "int8")]));
    commit(&mut open(&options, "job").await.0, ids([(&a, 1), (&b, 2), (&a, 3), (&b, 4)]), "first").await;
    assert_eq!(contents(root.path()), ["id\n1\n3\n", "key\n2\n4\n"]);
}

#[tokio::test]
async fn a_staged_file_that_went_missing_fails_the_commit() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, _) = open(&options(root.path(), ""), "job").await;
    sink.write(ids((0..4).zip([&numbers("a"); 4]).map(|(id, a)| (a, id)))).await.unwrap();
    sink.writer().unwrap().call(|_| Ok(())).await.unwrap();
    fs::remove_file(root.path().join(".gauss-cdc-job/.0.staged")).unwrap();
    assert_eq!(sink.commit(&Checkpoint::from_stored("first")).await.unwrap_err().kind(), ErrorKind::Fatal);
    assert_eq!(open(&options(root.path(), ""), "job").await.1, None);
}

#[tokio::test]
async fn only_a_first_run_has_to_find_its_directory_empty() {
    let root = tempfile::tempdir().unwrap();
    let options = LocalFileSink { existing: ExistingFiles::Refused, ..options(root.path(), "${table_name}") };
    commit(&mut open(&options, "job").await.0, ids([(&numbers("a"), 1)]), "first").await;
    assert!(open(&options, "job").await.1.is_some());
    let error = LocalFile::new(options, 1).open(&context("other")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidJob);
}

#[tokio::test]
async fn two_thousand_interleaved_tables_get_one_file_each() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, _) = open(&options(root.path(), "${table_name}"), "job").await;
    let tables: Vec<_> = (0..2000).map(|number| numbers(&format!("t{number:04}"))).collect();
    commit(&mut sink, ids(tables.iter().chain(&tables).zip(0..)), "first").await;
    assert!(contents(root.path()).into_iter().eq((0..2000).map(|id| format!("{id}\n{}\n", id + 2000))));
}

fn patient(root: &Path) -> LocalFileSink {
    LocalFileSink { roll_interval: HOUR, ..options(root, "${table_name}") }
}

#[tokio::test]
async fn a_file_stays_open_across_commits_until_its_folder_has_a_full_one() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, _) = open(&patient(root.path()), "job").await;
    let (a, b) = (numbers("a"), numbers("b"));
    commit(&mut sink, ids([(&a, 1), (&b, 2)]), "first").await;
    commit(&mut sink, ids([(&a, 3)]), "second").await;
    assert!(contents(root.path()).is_empty() && !sink.awaits_commit());
    commit(&mut sink, ids([(&a, 4), (&a, 5)]), "third").await;
    assert_eq!(contents(root.path()), ["1\n3\n4\n", "5\n"]);
    commit(&mut sink, ids([(&b, 6)]), "fourth").await;
    sink.write(ids([(&b, 7)])).await.unwrap();
    sink.close().await.unwrap();
    assert_eq!(contents(root.path()), ["1\n3\n4\n", "5\n", "2\n6\n"]);
    assert_eq!(sink.open(&context("job")).await.unwrap(), Some(Checkpoint::from_stored("fourth")));
}

#[tokio::test]
async fn files_roll_by_size() {
    let root = tempfile::tempdir().unwrap();
    let options = LocalFileSink { rows_per_file: u64::MAX, roll_size: 7, ..patient(root.path()) };
    let a = numbers("a");
    commit(&mut open(&options, "job").await.0, ids((10..17).map(|id| (&a, id))), "first").await;
    assert_eq!(contents(root.path()), ["10\n11\n12\n", "13\n14\n15\n", "16\n"]);
}

#[tokio::test]
async fn an_idle_sink_asks_for_a_commit_once_a_file_is_old() {
    let root = tempfile::tempdir().unwrap();
    let options = LocalFileSink { roll_interval: Duration::from_millis(200), ..patient(root.path()) };
    let (mut sink, _) = open(&options, "job").await;
    commit(&mut sink, ids([(&numbers("a"), 1)]), "first").await;
    while contents(root.path()).is_empty() {
        if sink.awaits_commit() {
            sink.commit(&Checkpoint::from_stored("first")).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(contents(root.path()) == ["1\n"] && !sink.awaits_commit());
}

#[tokio::test]
async fn the_first_snapshot_is_published_when_its_rows_stop() {
    let root = tempfile::tempdir().unwrap();
    let (mut sink, _) = open(&patient(root.path()), "job").await;
    let row = |id| Changes::default().insert(&numbers("a"), &[Value::Int(id)]).take().unwrap();
    commit(&mut sink, row(1), "first").await;
    commit(&mut sink, row(2), "second").await;
    assert!(contents(root.path()).is_empty() && sink.awaits_commit());
    commit(&mut sink, ids([]), "idle").await;
    commit(&mut sink, row(3), "third").await;
    commit(&mut sink, ids([]), "idle again").await;
    assert_eq!(contents(root.path()), ["1\n2\n"]);
}

#[tokio::test]
async fn a_crash_leaves_of_an_open_file_just_what_was_committed() {
    let root = tempfile::tempdir().unwrap();
    let (options, a) = (patient(root.path()), numbers("a"));
    let (mut sink, _) = open(&options, "job").await;
    commit(&mut sink, ids([(&a, 1)]), "first").await;
    sink.write(ids((2..9).map(|id| (&a, id)))).await.unwrap();
    drop(sink);
    assert_eq!(open(&options, "job").await.1, Some(Checkpoint::from_stored("first")));
    assert_eq!(contents(root.path()), ["1\n"]);
}

#[tokio::test]
async fn an_open_file_that_has_lost_rows_is_an_error() {
    for left in [None, Some("1"), Some("7\n")] {
        let root = tempfile::tempdir().unwrap();
        let options = patient(root.path());
        commit(&mut open(&options, "job").await.0, ids([(&numbers("a"), 1)]), "first").await;
        let path = root.path().join(".gauss-cdc-job/.0.staged");
        left.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        let error = LocalFile::new(options, 1).open(&context("job")).await.unwrap_err();
        assert!(error.to_string().contains("has lost changes that were committed"), "{error}");
    }
}
