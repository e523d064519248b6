//! openGauss's `mppdb_decoding`, in its serial and its parallel mode.

mod parallel;
mod serial;

pub(super) use parallel::Parallel;
pub(super) use serial::Serial;

/// The options of both modes. Each is spelled out, as `logical_decode_options_default` can change
/// the server's defaults.
fn options(workers: u32) -> Vec<(&'static str, String)> {
    vec![
        ("parallel-decode-num", workers.to_string()),
        ("include-xids", "on".to_owned()),
        ("include-timestamp", "on".to_owned()),
        // One that looks empty may have been cut short, and in parallel decoding only a commit tells how far
        // the stream has got.
        ("skip-empty-xacts", "off".to_owned()),
        // On by default, which hides the changes that a subscription applies.
        ("only-local", "off".to_owned()),
    ]
}
