//! Several sources in one job.

use serde_json::Value;

use crate::support::*;
use crate::watching::Monitor;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_command_takes_several_sources),
        case!(a_source_joins_and_leaves_without_disturbing_the_others),
        case!(lines_stay_whole_and_files_apart),
        case!(one_failure_stops_all_in_order),
        case!(a_truncate_of_one_shard_never_reaches_readers_of_all).alone(),
    ]
}

/// Two databases whose table `t` has this many rows, and a job for each.
async fn two(server: &Server, rows: u32) -> ([Database; 2], [Job; 2]) {
    let databases: [_; 2] = tokio::join!(server.database(), server.database()).into();
    for db in &databases {
        db.create_numbered("t", rows).await;
    }
    let jobs = databases.each_ref().map(|db| db.job(&["t"]));
    (databases, jobs)
}

/// `plugin_input` for all these jobs' sources.
pub fn inputs(jobs: &[Job]) -> String {
    format!("plugin_input = {:?}", Vec::from_iter(jobs.iter().map(|job| &job.slot)))
}

fn printing(jobs: &[Job; 2]) -> Job {
    jobs[0].clone().beside(&jobs[1]).sink(format!("Console {{ {} }}", inputs(jobs)))
}

async fn json(job: &Job, command: &str) -> Value {
    serde_json::from_str(&job.command(command).args(&["--json"]).run().await.succeeded().stdout).unwrap()
}

async fn every_command_takes_several_sources(server: Server) {
    let (databases, jobs) = two(&server, 1).await;
    let (job, [one, other]) = (printing(&jobs), jobs.each_ref().map(|job| &*job.slot));
    job.command("check").run().await.succeeded();
    let broken = printing(&[jobs[0].clone(), jobs[1].clone().tables(&["nothing"])]);
    let checked = broken.command("check").run().await.exited(2);
    assert!(checked.stdout.contains(&format!("error: source {other}: ")), "{checked}");
    let plans = json(&job, "plan").await;
    assert_eq!([&plans[0]["source"], &plans[1]["source"]], [one, other]);

    let mut process = job.command("run").args(&["--metrics", "0"]).start();
    let monitor = Monitor::serving(&mut process).await;
    monitor.wait_for("/health", &format!("{one}: ok: streaming\n{other}: ok: streaming\n")).await;
    databases[1].execute("INSERT INTO t VALUES (2, 'b')").await;
    for (source, count) in [(one, 1), (other, 2)] {
        monitor
            .wait_for("/metrics", &format!("gauss_cdc_changes_total{{source=\"{source}\"}} {count}\n"))
            .await;
    }
    job.command("resnapshot").args(&["public.t", "--source", one]).run().await.succeeded();
    process.wait_for_lines(5).await;
    let status = json(&job, "status").await;
    assert_eq!([&status[1]["source"], &status[1]["slot"]], [other, other]);
    job.command("drop").run().await.exited(1).logged(&["in use by a running job"]);
    let truncates = process.stop().await.messages().into_iter().filter(|line| line["kind"] == "T");
    assert_eq!(Vec::from_iter(truncates.map(|line| line["table"].clone())), [databases[0].qualify("t")]);

    job.command("drop").run().await.succeeded();
    assert!(databases[0].slots().await.is_empty() && databases[1].slots().await.is_empty());
    assert!(!job.state().exists());
}

async fn a_source_joins_and_leaves_without_disturbing_the_others(server: Server) {
    let (databases, jobs) = two(&server, 1).await;
    let both = printing(&jobs);
    assert_eq!(jobs[0].catch_up().await.changes().len(), 1);
    assert_eq!(
        both.catch_up().await.messages()[..].iter().map(|line| &line["table"]).collect::<Vec<_>>(),
        [&databases[1].qualify("t")]
    );

    both.command("drop").args(&["--source", &jobs[0].slot]).run().await.succeeded();
    assert!(databases[0].slots().await.is_empty());
    databases[1].execute("INSERT INTO t VALUES (2, 'b')").await;
    let file = jobs[1].path("rest.conf");
    std::fs::write(&file, jobs[1].text()).unwrap();
    let rest = gauss_cdc(&["run", "--until-caught-up", "--state"]).args(&[both.state(), &file]);
    assert_eq!(rest.run().await.succeeded().changes(), [r#"+I t {"id":2,"v":"b"}"#]);
}

async fn lines_stay_whole_and_files_apart(server: Server) {
    const ROWS: usize = 300;
    let (databases, jobs) = two(&server, ROWS as u32).await;
    for db in &databases {
        db.execute("UPDATE t SET v = repeat('x', 9000)").await;
    }
    let job = printing(&jobs).source("snapshot.fetch.size", 5);
    let options = "file_format_type = rows, data_save_mode = ERROR_WHEN_DATA_EXISTS";
    let job = job.clone().sink(format!(
        "LocalFile {{ {}, path = {:?}, {options} }}",
        inputs(&jobs),
        job.path("files")
    ));
    assert_eq!(job.catch_up().await.messages().len(), 2 * ROWS);
    // The files of one source are no reason for the other to stop.
    job.command("drop").args(&["--source", &jobs[1].slot]).run().await.succeeded();
    job.try_catch_up()
        .await
        .exited(2)
        .logged(&["ERROR_WHEN_DATA_EXISTS", &format!("-{}.localfile", jobs[1].slot)]);
    assert_eq!(job.files().lines().count(), 2 * ROWS);
}

async fn one_failure_stops_all_in_order(server: Server) {
    let (databases, jobs) = two(&server, 1).await;
    let job = printing(&jobs).env("checkpoint.interval", 3_600_000);
    let mut process = job.start();
    process.wait_until("both streams", async |it| it.stderr().matches("streaming from").count() == 2).await;
    databases[1].execute("INSERT INTO t VALUES (2, 'b')").await;
    process.wait_for_lines(3).await;
    databases[0].execute("ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET v = 'c'").await;
    process.finish().await.exited(1).logged(&[&format!("source {}: ", jobs[0].slot)]);
    let rest = job.command("run").args(&["--until-caught-up", "--source", &jobs[1].slot]);
    assert_eq!(rest.run().await.succeeded().stdout, "");
}

async fn a_truncate_of_one_shard_never_reaches_readers_of_all(server: Server) {
    let ([one, _other], jobs) = two(&server, 1).await;
    let merge = format!("TableMerge {{ {}, plugin_output = all, database = d, table = t }}", inputs(&jobs));
    let job = jobs[0].clone().beside(&jobs[1]).transform(merge).sink("Console { plugin_input = all }");
    assert_eq!(job.catch_up().await.logged(&["both arrive as d.t"]).changes().len(), 2);
    job.command("resnapshot").args(&["public.t"]).run().await.exited(2).logged(&["cannot be read again"]);
    if server.streams_truncates().await {
        one.execute("TRUNCATE t; INSERT INTO t VALUES (5, 'a')").await;
        assert_eq!(job.try_catch_up().await.exited(1).logged(&["one of all d.t", &jobs[1].slot]).stdout, "");
        let skipping = job.source("truncate.handling.mode", "skip");
        assert_eq!(skipping.catch_up().await.changes(), [r#"+I t {"id":5,"v":"a"}"#]);
    }
}
