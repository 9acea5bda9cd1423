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
    // Microcontrollers have no stack probes. Only v8-M mainline checks the stack pointer in hardware.
    println!("cargo::rustc-check-cfg=cfg(frames_can_jump)");
    let has = |name, part| std::env::var(name).is_ok_and(|value| value.contains(part));
    if has("CARGO_CFG_TARGET_OS", "none")
        && has("CARGO_CFG_TARGET_POINTER_WIDTH", "32")
        && !has("TARGET", "m.main")
    {
        println!("cargo::rustc-cfg=frames_can_jump");
    }
}
