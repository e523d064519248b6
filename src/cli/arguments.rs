//! The commands and their help.

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::convert::ConvertArguments;
use crate::cutover::CutoverArguments;
use crate::job_arguments::JobArguments;
use crate::logging::LogArguments;
use crate::run::RunArguments;

const EXAMPLES: &str = "\
Examples:
  gauss-cdc run --url opengauss://cdc@db:5432/shop --table public.orders
  gauss-cdc check orders.conf
  gauss-cdc run orders.conf --metrics 127.0.0.1:9464

Exit codes:
  0  done, or stopped by SIGINT or SIGTERM
  1  failed while running, verify found a difference, or cutover said no
  2  bad usage, a bad job, or a failed check";

const RUN_EXAMPLES: &str = "\
Examples:
  Print a table and then its changes, as GoldenGate JSON:
    gauss-cdc run --url opengauss://cdc@db:5432/shop --table public.orders --format ogg_json
  Deliver what is new since the last run, and exit:
    gauss-cdc run orders.conf -i host=db.example.com --until-caught-up
  Capture a whole schema with four snapshot readers:
    gauss-cdc run --url postgres://db/shop -o 'table-pattern=shop\\.sales\\..*' -o parallelism=4

The first SIGINT or SIGTERM checkpoints and exits. A second exits at once.";

const RESNAPSHOT_EXAMPLES: &str = "\
Examples:
  gauss-cdc resnapshot orders.conf public.orders
  gauss-cdc resnapshot orders.conf '*'
  gauss-cdc resnapshot --url opengauss://cdc@db/shop --table public.orders public.orders

A truncate comes before the rows. The command refuses a job whose format cannot mark one.";

const CONVERT_EXAMPLES: &str = "\
Examples:
  gauss-cdc convert --from ogg_json --to rows changes.json
  gauss-cdc convert --from ogg_json --to csv -o schema.fields.id=int -o schema.fields.placed=timestamp changes.json";

/// Change data capture for openGauss and PostgreSQL: a snapshot of the tables, then every change.
#[derive(Parser)]
#[command(name = "gauss-cdc", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub log: LogArguments,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job, from where it last stopped
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArguments),
    /// Report every problem in a job and its servers, each with its fix; changes nothing
    #[command(after_help = "Example:\n  gauss-cdc check --url opengauss://cdc@db/shop --table public.orders")]
    Check {
        /// Check only the job's options, and connect to nothing
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        job: JobArguments,
    },
    /// Show how each table would be split for its snapshot; changes nothing
    #[command(after_help = "Example:\n  gauss-cdc plan orders.conf --json")]
    Plan {
        /// Print JSON, with the bounds of every chunk
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        job: JobArguments,
    },
    /// Show a job's phase, position, lag and retained WAL, whether or not it is running
    #[command(after_help = "Example:\n  gauss-cdc status orders.conf --state /var/lib/gauss-cdc/orders")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        job: JobArguments,
    },
    /// Compare the source's tables with a Jdbc sink's, and list the keys that differ or repair their rows
    #[command(after_help = "Example:\n  gauss-cdc verify orders.conf --limit 20")]
    Verify {
        /// The most keys to list for each table
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
        /// How long to wait for the job to pass a row that differs, and for a row to hold still
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        timeout: u32,
        /// Make the target's rows as the source's are. A job that is stopped is first run until it has caught up
        #[arg(long)]
        repair: bool,
        #[command(flatten)]
        job: JobArguments,
    },
    /// Finish a migration once the application has stopped, and say whether it can start on the target
    #[command(after_help = "Example:\n  gauss-cdc cutover shop.conf && systemctl start shop")]
    Cutover(CutoverArguments),
    /// Have the job read one table again, now or when it next runs
    // Beside --url, the table lands in the place of JOB.
    #[command(mut_arg("file", |file| file.index(1).conflicts_with(clap::builder::Resettable::Reset)))]
    #[command(after_help = RESNAPSHOT_EXAMPLES)]
    Resnapshot {
        #[command(flatten)]
        job: JobArguments,
        /// The table, as schema.table or database.schema.table
        #[arg(index = 2, value_name = "TABLE", required_unless_present = "url", conflicts_with = "url")]
        name: Option<String>,
    },
    /// Remove a job's slot, publication and state, so that the server can free its WAL
    #[command(after_help = "Example:\n  gauss-cdc drop --url opengauss://cdc@db/shop --slot gauss_cdc")]
    Drop {
        #[command(flatten)]
        job: JobArguments,
    },
    /// Rewrite messages from a file or standard input in another format
    #[command(after_help = CONVERT_EXAMPLES)]
    Convert(ConvertArguments),
    /// Print a script that completes this command's arguments
    #[command(after_help = "Example:\n  source <(gauss-cdc completions bash)")]
    Completions { shell: Shell },
}

impl Arguments {
    /// Exits after printing help, or after bad usage.
    pub fn from_command_line() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            // The message quotes the argument at fault, which may be a misplaced URL or password.
            for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
                if let Some(ContextValue::String(text)) = error.get(kind)
                    && !text.starts_with('-')
                    && let Some(mark) = text.find([':', '='])
                {
                    let shortened = format!("{}…", &text[..=mark]);
                    error.insert(kind, ContextValue::String(shortened));
                }
            }
            error.exit()
        })
    }
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "gauss-cdc", &mut script);
    // For bash, clap_complete spells a name with a hyphen in two ways, and so completes nothing.
    String::from_utf8_lossy(&script).replace("gauss__subcmd__cdc", "gauss__cdc")
}
