//! Names the Cortex-M profile, for which stable Rust has no `cfg`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(armv7m, armv8m, armv8m_main)");
    let target = std::env::var("TARGET").expect("Cargo sets TARGET");
    if target.starts_with("thumbv7m") || target.starts_with("thumbv7em") {
        println!("cargo::rustc-cfg=armv7m");
    } else if target.starts_with("thumbv8m") {
        println!("cargo::rustc-cfg=armv8m");
        if target.contains("m.main") {
            println!("cargo::rustc-cfg=armv8m_main");
        }
    }
}
