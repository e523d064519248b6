//! Named places at which the fault tests make the process die.

/// Exits at once, as a crash would, on the `n`th pass if `GAUSS_CDC_FAIL_POINT` is `name:n`.
#[cfg(feature = "internals")]
pub fn pass(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicI64, Ordering};

    static ARMED: LazyLock<Option<(String, AtomicI64)>> = LazyLock::new(|| {
        let setting = std::env::var("GAUSS_CDC_FAIL_POINT").ok()?;
        let (name, passes) = setting.split_once(':')?;
        Some((name.to_owned(), AtomicI64::new(passes.parse().ok()?)))
    });
    if let Some((armed, passes)) = &*ARMED
        && armed == name
        && passes.fetch_sub(1, Ordering::Relaxed) == 1
    {
        std::process::abort();
    }
}

/// Whether `GAUSS_CDC_FAIL_POINT` asks for this defect, to show that the fault tests notice it.
pub fn is_set(name: &str) -> bool {
    cfg!(feature = "internals")
        && std::env::var_os("GAUSS_CDC_FAIL_POINT").is_some_and(|setting| setting == name)
}

/// Does nothing outside the crate's own tests.
#[cfg(not(feature = "internals"))]
pub fn pass(_name: &str) {}
