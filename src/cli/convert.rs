//! `gauss-cdc convert`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use gauss_cdc::{Converter, Error, Format, Result, Skipped};

use crate::choices::{FORMATS, READABLE_FORMATS, offering};
use crate::job_arguments::pair;

#[derive(Args)]
pub struct ConvertArguments {
    /// The format to read
    #[arg(long, value_name = "FORMAT", value_parser = offering::<Format>(READABLE_FORMATS))]
    from: Format,
    /// The format to write
    #[arg(long, value_name = "FORMAT", value_parser = offering::<Format>(FORMATS))]
    to: Format,
    /// An option of either format, or a column's type as schema.fields.NAME=TYPE; repeat for more
    #[arg(short = 'o', long = "option", value_name = "OPTION=VALUE")]
    options: Vec<String>,
    /// The messages [default: standard input, as with -]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
}

pub fn run(arguments: ConvertArguments) -> Result<()> {
    let options = arguments.options.iter().map(|option| pair("-o", option)).collect::<Result<Vec<_>>>()?;
    let mut converter = Converter::new(arguments.from, arguments.to, &options)?;
    for warning in converter.reader().warnings() {
        tracing::warn!("{warning}");
    }
    match arguments.file.filter(|path| path != Path::new("-")) {
        Some(path) => converter.convert(open(&path)?, io::stdout().lock())?,
        None => converter.convert(io::stdin().lock(), io::stdout().lock())?,
    }
    let Skipped { messages, fields, .. } = converter.reader().skipped();
    if messages + fields > 0 {
        tracing::warn!("messages skipped: {messages}; fields read as null: {fields}");
    }
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    let file = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
    file.map_err(|error| Error::invalid_job(format!("cannot read {}: {error}", path.display())))
}
