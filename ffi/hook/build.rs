//! Gives the shared library its SONAME, and keeps it loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // `rustc-link-arg-cdylib` would also rename the libraries that depend on this one.
        println!("cargo::rustc-link-arg=-Wl,-soname,libcokern_hook.so.0");
        // Its signal handler, thread destructors and helper threads outlive a `dlclose`.
        println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    }
}
