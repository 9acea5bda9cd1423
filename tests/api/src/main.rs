//! Prints the public items in a file of rustdoc's JSON, one on each line.

use std::error::Error;

/// Auto traits that stable Rust cannot name.
const UNNAMEABLE: [&str; 2] = ["core::marker::Freeze", "core::marker::UnsafeUnpin"];

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args_os().nth(1).ok_or("expected the path of a JSON file")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    for item in api.items().map(ToString::to_string) {
        if !UNNAMEABLE.iter().any(|name| item.contains(name)) {
            println!("{item}");
        }
    }
    Ok(())
}
