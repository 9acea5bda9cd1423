//! cokern's errors beside those of other crates.

mod conversions;
mod time_limits;
