//! Hands each launch's profile to the test that asked for it, or prints it if `GATHERFUSE_STAND_IN_COUNTERS` is set.

use std::cell::Cell;
use std::sync::{LazyLock, Once};

use gatherfuse_ptx_interpreter::Profile;

/// Takes a launch's name, as the address and the length of its text, and its profile.
pub type Listener = unsafe extern "C" fn(*const u8, usize, Profile);

static IS_PRINTING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("GATHERFUSE_STAND_IN_COUNTERS").is_some());

thread_local! {
    static LISTENER: Cell<Option<Listener>> = const { Cell::new(None) };
}

pub fn are_wanted() -> bool {
    *IS_PRINTING || LISTENER.get().is_some()
}

pub fn report(name: &str, profile: Profile) {
    match LISTENER.get() {
        // SAFETY: the text outlives the call.
        Some(listener) => unsafe { listener(name.as_ptr(), name.len(), profile) },
        None => print(name, profile),
    }
}

fn print(name: &str, profile: Profile) {
    static HEADING: Once = Once::new();
    HEADING.call_once(|| {
        println!("  blocks  warp instructions  active lanes    requests  sectors  lines  bank conflicts  block bytes  working set  load chain  launch")
    });
    let Profile { blocks, warp_instructions, requests, bank_conflicts, block_bytes, load_chain, .. } = profile;
    let lanes = profile.active_lanes as f64 / warp_instructions as f64;
    let [sectors, lines] = [profile.sectors, profile.lines].map(|count| count as f64 / requests.max(1) as f64);
    let working_set = profile.working_sets / profile.warps;
    println!(
        "{blocks:8}{warp_instructions:19}{lanes:14.1}{requests:12}{sectors:9.1}{lines:7.1}{bank_conflicts:16}\
         {block_bytes:13}{working_set:13}{load_chain:12}  {name}"
    );
}

#[unsafe(no_mangle)]
extern "C" fn gatherfuse_stand_in_listen(listener: Option<Listener>) {
    LISTENER.set(listener);
}
