//! Sends the tests' calls of `syscall` to `__wrap_syscall`.

fn main() {
    println!("cargo::rustc-link-arg-tests=-Wl,--wrap=syscall");
}
