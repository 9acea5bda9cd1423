//! Names the kind of target that has code of its own.

fn main() {
    cfg_aliases::cfg_aliases! {
        // Code that other Unix systems have a plainer version of. For tests, `--cfg cokern_generic_unix`
        // has Linux run that version.
        linux_calls: { all(target_os = "linux", not(cokern_generic_unix)) },
    }
}
