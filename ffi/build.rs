//! Gives the shared library its SONAME, and keeps it loaded. On firmware, picks the guard.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(stack_limit)");
    if std::env::var("TARGET").is_ok_and(|target| target.contains("m.main")) {
        println!("cargo::rustc-cfg=stack_limit");
    }
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // `rustc-link-arg-cdylib` would also rename the libraries that depend on this one.
        println!("cargo::rustc-link-arg=-Wl,-soname,libcokern_ffi.so.0");
        // Its signal handler, thread destructors and helper threads outlive a `dlclose`.
        println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    }
}
