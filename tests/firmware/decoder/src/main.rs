//! Decodes `defmt` frames, one a line in hexadecimal, with the table of the image that is named.

use std::error::Error;
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    let image = fs::read(env::args().nth(1).ok_or("usage: decoder IMAGE <FRAMES")?)?;
    let table = defmt_decoder::Table::parse(&image)?.ok_or("the image has no defmt table")?;
    for line in io::stdin().lines() {
        let line = line?;
        let bytes = line.split_whitespace().map(|byte| u8::from_str_radix(byte, 16));
        let bytes = bytes.collect::<Result<Vec<_>, _>>()?;
        println!("{}", table.decode(&bytes)?.0.display_message());
    }
    Ok(())
}
