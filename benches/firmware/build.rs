//! Links for the `mps2-an386` board, with the firmware suite's memory map.

fn main() {
    let directory = std::env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let map = "../../tests/firmware/memory/mps2-an386.x";
    std::fs::copy(map, format!("{directory}/memory.x")).expect("the memory map exists");
    println!("cargo::rerun-if-changed={map}");
    println!("cargo::rustc-link-search={directory}");
    println!("cargo::rustc-link-arg=-Tlink.x");
}
