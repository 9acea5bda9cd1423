//! Each target stands for a board: this names it, and hands its memory map to the linker.

use std::env;

fn main() {
    let target = env::var("TARGET").expect("Cargo sets TARGET");
    let board = match target.as_str() {
        "thumbv6m-none-eabi" => "microbit",
        // The AN385 is the same board with a Cortex-M3.
        "thumbv7em-none-eabihf" | "thumbv7em-none-eabi" | "thumbv7m-none-eabi" => "mps2-an386",
        "thumbv8m.main-none-eabihf" => "mps2-an505",
        "riscv32imac-unknown-none-elf" | "riscv32imc-unknown-none-elf" => "riscv32-virt",
        other => panic!("no board has the target {other}; use tests/firmware/run"),
    };
    let directory = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    std::fs::copy(format!("memory/{board}.x"), format!("{directory}/memory.x"))
        .expect("memory map");
    println!("cargo::rerun-if-changed=memory");
    println!("cargo::rustc-link-search={directory}");
    // On the micro:bit, what the statics leave is the main stack, where the network tests keep all.
    let statics = if env::var_os("CARGO_FEATURE_NET").is_some() { 800 } else { 3840 };
    println!("cargo::rustc-link-arg=--defsym=STATICS={statics}");
    println!("cargo::rustc-link-arg=-Tlink.x");
    // They tell `frames.py` which functions are called through pointers.
    println!("cargo::rustc-link-arg=--emit-relocs");
    if env::var_os("CARGO_FEATURE_DEFMT").is_some() {
        println!("cargo::rustc-link-arg=-Tdefmt.x");
    }
    println!("cargo::rustc-check-cfg=cfg(board, values(any()))");
    println!("cargo::rustc-check-cfg=cfg(optimised, has_fpu)");
    if target.starts_with("thumbv7em") || target.ends_with("hf") {
        println!("cargo::rustc-cfg=has_fpu");
    }
    if env::var("OPT_LEVEL").is_ok_and(|level| level != "0") {
        println!("cargo::rustc-cfg=optimised");
    }
    println!("cargo::rustc-cfg=board=\"{board}\"");
    extract_manual(&directory);
}

/// Writes each Rust block of the manual to a file: the first as items, the others as statements.
fn extract_manual(directory: &str) {
    const PAGE: &str = "../../docs/firmware.md";
    println!("cargo::rerun-if-changed={PAGE}");
    let page = std::fs::read_to_string(PAGE).expect("the manual exists");
    let blocks: Vec<_> = page.split("```rust,ignore\n").skip(1).collect();
    assert_eq!(blocks.len(), 3, "src/manual.rs must include each block of {PAGE}");
    for (index, rest) in blocks.into_iter().enumerate() {
        let (code, _) = rest.split_once("```").expect("a block ends");
        let code = if index == 0 { code.to_owned() } else { format!("{{ {code} }}") };
        std::fs::write(format!("{directory}/block_{index}.rs"), code).expect("OUT_DIR is writable");
    }
}
