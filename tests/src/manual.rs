//! Makes the manual's Rust blocks into tests. `.ci/checks/book` says what runs the other blocks.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {
        $(
            #[doc = include_str!(concat!("../../", $path))]
            struct $name;
        )*
    };
}

pages! {
    Readme "README.md"
    Cores "docs/cores.md"
    Embedding "docs/embedding.md"
    FirmwareTesting "docs/firmware-testing.md"
    Hosts "docs/hosts.md"
    Simulation "docs/simulation.md"
    Sockets "docs/sockets.md"
    Systems "docs/systems.md"
    Tasks "docs/tasks.md"
    Toolkit "docs/toolkit.md"
}

#[cfg(target_os = "linux")]
pages! {
    Linux "docs/linux.md"
}

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
pages! {
    Processes "docs/processes.md"
}
