//! Names the kinds of target that the kernel is built differently for.

fn main() {
    cfg_aliases::cfg_aliases! {
        // No operating system: interrupts wake tasks, and flash counts for more than speed.
        bare_metal: { target_os = "none" },
        // Few tasks and little RAM too, so the control block is smaller.
        microcontroller: { all(bare_metal, target_pointer_width = "32") },
        // Linux's own calls may be used. Tests turn them off, to run what other Unix systems do.
        linux: { all(target_os = "linux", not(cokern_generic_unix)) },
        // For tests: a task's stack is trimmed whenever it has been stopped, however briefly.
        always_trim: { any(cokern_always_trim, fuzzing) },
    }
}
