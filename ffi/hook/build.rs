//! Gives the shared library its SONAME.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // `rustc-link-arg-cdylib` would also rename the libraries that depend on this one.
        println!("cargo::rustc-link-arg=-Wl,-soname,libcokern_hook.so.0");
    }
}
