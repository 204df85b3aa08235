//! Keeping other libraries off the cores that the backend's own threads use.

/// Tells candle and rayon to use one thread, unless the user has said otherwise. Left alone, candle spreads even
/// small operations over a spinning pool of its own, and reads `/proc/cpuinfo` for every product.
///
/// Call it first thing in `main`: once a second thread exists, it does nothing.
pub fn keep_host_libraries_single_threaded() {
    if num_threads::is_single_threaded() != Some(true) {
        return;
    }
    for variable in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"] {
        if std::env::var_os(variable).is_none() {
            // SAFETY: there is no other thread that could be reading the environment.
            unsafe { std::env::set_var(variable, "1") };
        }
    }
}
