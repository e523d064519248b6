//! The first SIGINT or SIGTERM stops the job cleanly. The second ends the process at once.

use gauss_cdc::{Error, Handle, Result};
use tokio::signal::unix::{SignalKind, signal};

pub fn stop_on_signal(handle: Handle) -> Result<()> {
    let listen = |kind| signal(kind).map_err(|error| Error::fatal(format!("cannot handle signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut next_signal = async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    tokio::spawn(async move {
        next_signal().await;
        handle.stop();
        tracing::info!("stopping at the next checkpoint; signal again to exit at once");
        next_signal().await;
        tracing::warn!("exiting without a checkpoint; the next run may deliver some changes again");
        std::process::exit(1);
    });
    Ok(())
}
