//! A pool that bounds slow downloads: results, a full pool, a new capacity, a cancelled job, a close.

use std::error::Error;
use std::time::Duration;

use cokern::Cx;
use cokern::kernel::Priority;
use cokern::pool::Pool;

fn main() -> Result<(), Box<dyn Error>> {
    cokern_polling::run(crawl)?
}

fn crawl(cx: &Cx) -> Result<(), Box<dyn Error>> {
    let pool = Pool::builder(10)
        .name("downloader")
        .panic_handler(|panic| eprintln!("a download failed: {}", panic.message()))
        .build(cx)?;

    // Each submit waits while ten jobs are unfinished.
    let mut jobs = Vec::new();
    for page in 1..=100 {
        jobs.push(pool.submit(cx, move |cx| download(cx, page))?);
    }
    let mut bytes = 0;
    for job in jobs {
        bytes += job.join(cx)??;
    }
    println!("downloaded {bytes} bytes on at most {} workers", pool.capacity());

    pool.set_capacity(1)?;
    let stuck = pool.submit(cx, |cx| cx.sleep(Duration::MAX))?;
    let soon = cx.now() + Duration::from_millis(10);
    let urgent = pool.job().priority(Priority::High);
    if let Err(refused) = urgent.deadline(soon).submit(cx, |cx| download(cx, 7)) {
        println!("no room, with {} running: {refused}", pool.running());
        stuck.cancel();
        println!("after a cancel: {} bytes", urgent.submit(cx, refused.value)?.join(cx)??);
    }

    pool.shutdown(cx, Duration::from_secs(5))?;
    println!("closed: {} running, {} idle", pool.running(), pool.idle());
    Ok(())
}

fn download(cx: &Cx, page: u64) -> cokern::Result<u64> {
    cx.sleep(Duration::from_millis(5))?;
    Ok(page * 100)
}
