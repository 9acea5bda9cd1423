//! Three stages joined by channels, in a scope so that they can borrow.
//!
//! One task splits a text, three measure its words, and the parent adds up. Each stage ends when the
//! one before has dropped its senders.

use std::error::Error;
use std::time::Duration;

use cokern::channel::{self, Receiver, Sender};
use cokern::sync::Interval;
use cokern::{Cx, select};

fn main() -> Result<(), Box<dyn Error>> {
    let text = "the quick brown fox jumps over the lazy dog ".repeat(10);
    let (words, letters) = cokern_polling::run(move |cx| count(cx, &text))??;
    println!("{words} words, {letters} letters");
    Ok(())
}

fn count(cx: &Cx, text: &str) -> cokern::Result<(usize, usize)> {
    cx.scope(|scope| {
        let (word_sender, words) = channel::bounded(4);
        let (length_sender, lengths) = channel::bounded(4);
        scope
            .spawn(move |cx| text.split_whitespace().try_for_each(|it| word_sender.send(cx, it)))?
            .detach();
        for (words, lengths) in std::iter::repeat_n((words, length_sender), 3) {
            scope.spawn(move |cx| measure(cx, &words, &lengths))?.detach();
        }
        add_up(cx, &lengths)
    })
}

fn measure(cx: &Cx, words: &Receiver<&str>, lengths: &Sender<usize>) -> cokern::Result<()> {
    for word in words.iter(cx) {
        cx.sleep(Duration::from_millis(1))?;
        lengths.send(cx, word?.len())?;
    }
    Ok(())
}

fn add_up(cx: &Cx, lengths: &Receiver<usize>) -> cokern::Result<(usize, usize)> {
    let period = Duration::from_millis(10);
    let mut progress = Interval::new(cx.now() + period, period)?;
    let (mut words, mut letters) = (0, 0);
    loop {
        select! { cx;
            () = deadline(progress.deadline()) => {
                progress.tick(cx)?;
                println!("{words} words so far");
            }
            length = recv(lengths) => match length {
                Ok(length) => (words, letters) = (words + 1, letters + length),
                Err(_closed) => return Ok((words, letters)),
            },
        }?;
    }
}
