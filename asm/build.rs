//! Picks the switch. Stable Rust has no `cfg` for Arm profiles, so this reads the target's name.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(switch, values(any()))");
    println!("cargo::rustc-check-cfg=cfg(annotated, apx, frame_pointers, mainline)");
    println!("cargo::rustc-check-cfg=cfg(asks_for_float, has_fpu, sibling_switch, stack_limit)");

    let target = var("TARGET");
    println!("cargo::rustc-cfg=switch=\"{}\"", switch(&target));
    if target.starts_with("thumbv8m") {
        println!("cargo::rustc-cfg=stack_limit");
    }
    if target.starts_with("thumbv7") || target.contains("m.main") {
        println!("cargo::rustc-cfg=mainline");
    }
    if target.starts_with("thumbv7em") && target.ends_with("hf") {
        println!("cargo::rustc-cfg=sibling_switch");
    }
    if switch(&target) == "arm" && target.contains("-linux-") && !target.ends_with("hf") {
        println!("cargo::rustc-cfg=asks_for_float");
    }
    let annotated = ["ASAN", "TSAN", "VALGRIND"].iter().any(|tool| has_feature(tool));
    if annotated && var("CARGO_CFG_TARGET_OS") == "linux" {
        println!("cargo::rustc-cfg=annotated");
    }
    let flags = var("CARGO_ENCODED_RUSTFLAGS");
    if switch(&target) == "x86_64" && uses_apx(&target, &flags) {
        println!("cargo::rustc-cfg=apx");
    }
    let shadow_stack = |flag: &str| {
        flag.contains("cf-protection=")
            || flag.contains("branch-protection=") && flag.contains("gcs")
    };
    if flags.split('\x1f').any(shadow_stack) {
        disclaim_shadow_stack(&target, &flags);
    }
    assert!(
        !flags.contains("shadow-call-stack"),
        "cokern does not switch the register of a ShadowCallStack, so tasks would return into each other"
    );
}

/// Whether the compiler uses APX's registers. Stable Rust has no `cfg` for that, and `target-cpu=native`
/// does not tell, so this compiles a function that keeps many values live, and reads the result.
fn uses_apx(target: &str, flags: &str) -> bool {
    let chooses = |flag: &&str| flag.contains("target-cpu=") || flag.contains("target-feature=");
    let choices: Vec<_> = flags.split('\x1f').filter(chooses).collect();
    if choices.is_empty() {
        return false;
    }
    let source = format!("{}/many_values.rs", var("OUT_DIR"));
    let loads: String = (0..24).map(|n| format!("let v{n} = *from[{n}]; ")).collect();
    let stores: String = (0..24).map(|n| format!("*to[{n}] = v{n}; ")).collect();
    let parameters = "from: &[*const u64; 24], to: &[*mut u64; 24]";
    let text =
        format!("#![no_std] #[no_mangle] pub unsafe fn copy({parameters}) {{ {loads}{stores} }}");
    std::fs::write(&source, text).expect("OUT_DIR is writable");
    let mut rustc = Command::new(var("RUSTC"));
    for choice in choices {
        rustc.args(["-C", &choice[choice.find("target-").unwrap_or(0)..]]);
    }
    rustc.args([&source, "-O", "--crate-type=lib", "--target", target, "--emit=asm=-"]);
    // If the compiler cannot say, take the switch that is right either way.
    let output = rustc.output().ok().filter(|output| output.status.success());
    output.is_none_or(|output| String::from_utf8_lossy(&output.stdout).contains("r16"))
}

/// Turns off the hardware shadow stack, which would fault after the first switch. The linker marks
/// a program as supporting one only if all of its objects are marked, so this links in an empty
/// object that is not. That object keeps the other protections in `flags`, or the program would
/// lose them too.
fn disclaim_shadow_stack(target: &str, flags: &str) {
    let directory = var("OUT_DIR");
    let source = format!("{directory}/unprotected.rs");
    std::fs::write(&source, "#![no_std]").expect("OUT_DIR is writable");
    let mut rustc = Command::new(var("RUSTC"));
    rustc.args(flags.split('\x1f').filter_map(without_shadow_stack));
    rustc.args([&source, "--crate-type=rlib", "--target", target, "-o"]);
    let status = rustc.arg(format!("{directory}/libcokern_unprotected.a")).status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile {source}");
    println!("cargo::rustc-link-search=native={directory}");
    println!("cargo::rustc-link-lib=static:+whole-archive=cokern_unprotected");
}

/// A branch-protection flag with its shadow stack removed. `None` if nothing is left, and for any
/// other flag.
fn without_shadow_stack(flag: &str) -> Option<String> {
    let (name, value) = flag.trim_start_matches("-Z").split_once('=')?;
    let kept = match name {
        "cf-protection" if ["full", "branch"].contains(&value) => vec!["branch"],
        "branch-protection" => value.split(',').filter(|part| *part != "gcs").collect(),
        _ => Vec::new(),
    };
    (!kept.is_empty()).then(|| format!("-Z{name}={}", kept.join(",")))
}

fn switch(target: &str) -> &'static str {
    let cortex_m = ["thumbv6m", "thumbv7m", "thumbv7em", "thumbv8m"];
    let width = var("CARGO_CFG_TARGET_POINTER_WIDTH");
    let is_windows = is_set("CARGO_CFG_WINDOWS");
    match (var("CARGO_CFG_TARGET_ARCH").as_str(), width.as_str()) {
        ("x86_64", "64") if is_windows => "x86_64",
        _ if is_windows => panic!(
            "cokern cannot switch stacks on {target}: on Windows it supports only x86-64. Build with \
             `--target x86_64-pc-windows-msvc`, which Windows 11 on Arm runs too"
        ),
        _ if target.starts_with("arm64e-") => {
            panic!(
                "cokern cannot switch stacks on {target}, which signs code pointers: use aarch64"
            )
        }
        _ if is_set("CARGO_CFG_COKERN_UCONTEXT") => fallback(target),
        ("x86_64", "64") => "x86_64",
        ("x86", _) => "x86",
        ("aarch64", "64") => "aarch64",
        ("arm", _) if cortex_m.iter().any(|name| target.starts_with(name)) => "cortex_m",
        ("arm", _) => "arm",
        ("riscv32" | "riscv64", _) => "riscv",
        _ => fallback(target),
    }
}

fn fallback(target: &str) -> &'static str {
    assert!(is_set("CARGO_CFG_UNIX"), "cokern cannot switch stacks on {target}");
    assert!(has_feature("LIBC"), "switching with `ucontext` on {target} needs the feature `libc`");
    "ucontext"
}

fn has_feature(name: &str) -> bool {
    is_set(&format!("CARGO_FEATURE_{name}"))
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}

fn var(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}
