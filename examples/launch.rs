//! The command line and the life of a server: a kernel and a listener on each core, and a drain on Ctrl-C.

use std::error::Error;
use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::time::Duration;

use cokern::Cx;
use cokern::net::{BindOptions, TcpListener};
use cokern_epoll::Epoll;
use cokern_os::sync::Caller;
use cokern_os::{Runtime, StopSignals};
use cokern_uring::Uring;

use crate::server::{Service, serve};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// How long the requests in flight have to finish.
const GRACE: Duration = Duration::from_secs(10);

struct Options {
    address: SocketAddr,
    cores: usize,
    uring: bool,
}

/// The whole of a server called `name`.
pub fn main(name: &str, service: Service) -> ExitCode {
    let usage = format!("usage: {name} ADDR [--cores N] [--backend epoll|uring]");
    let mut arguments = pico_args::Arguments::from_env();
    if arguments.contains(["-h", "--help"]) {
        println!("{usage}");
        return ExitCode::SUCCESS;
    }
    let (error, code) = match parse(arguments).map(|options| run(&options, service)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (error.to_string(), 1),
        Err(error) => (format!("{error}\n{usage}"), 2),
    };
    eprintln!("{name}: {error}");
    ExitCode::from(code)
}

fn parse(mut arguments: pico_args::Arguments) -> Outcome<Options> {
    let cores = arguments.opt_value_from_fn("--cores", |text| match text.parse() {
        Ok(cores @ 1..=8192) => Ok(cores),
        _ => Err("--cores takes a number from 1 to 8192"),
    })?;
    let uring = arguments.opt_value_from_fn("--backend", |text| match text {
        "epoll" | "uring" => Ok(text == "uring"),
        _ => Err("--backend takes epoll or uring"),
    })?;
    let address = arguments.opt_free_from_fn(|text| {
        let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.ok_or("ADDR is an address and a port, such as 127.0.0.1:8080")
    })?;
    if let Some(extra) = arguments.finish().first() {
        return Err(format!("unexpected argument {extra:?}").into());
    }
    let address = address.ok_or("ADDR is missing")?;
    Ok(Options { address, cores: cores.unwrap_or(1), uring: uring.unwrap_or(false) })
}

fn run(options: &Options, service: Service) -> Outcome<()> {
    let signals = StopSignals::new()?;
    let builder = Runtime::builder().cores(options.cores);
    let runtime =
        if options.uring { builder.start(Uring::new) } else { builder.start(Epoll::new) }?;

    let cannot_listen = |error| format!("cannot listen on {}: {error}", options.address);
    let (mut address, shared) = (options.address, options.cores > 1);
    if shared {
        // A shared port would quietly be shared with another server, too.
        std::net::TcpListener::bind(address).map_err(|error| cannot_listen(error.into()))?;
    }
    for core in 0..options.cores {
        let job = runtime.job().core(core).spawn(move |cx| listen(cx, address, shared, service))?;
        address = job.join(Caller::thread())?.map_err(cannot_listen)?;
    }
    println!("listening on {address}");

    signals.wait(Caller::thread())?;
    drop(signals); // A second Ctrl-C now ends the process.
    let cancelled = runtime.drain(GRACE)?.cancelled;
    if cancelled > 0 {
        eprintln!("connections that were cut off after {GRACE:?}: {cancelled}");
    }
    Ok(())
}

/// Starts serving on this core, and returns the address.
fn listen(
    cx: &Cx,
    address: SocketAddr,
    shared: bool,
    service: Service,
) -> cokern::Result<SocketAddr> {
    let mut options = BindOptions::default();
    options.reuse_port = shared;
    let listener = TcpListener::bind_with(cx, address, &options)?;
    // Connections inherit both. The probes end one whose peer has vanished.
    listener.set_nodelay(true)?;
    listener.set_keepalive(true)?;
    let address = listener.local_addr()?;
    cx.task().name("listener").spawn(move |cx| serve(cx, &listener, service))?.detach();
    Ok(address)
}
