//! The command line and the life of a server: a kernel and a listener on each core, and a drain on Ctrl-C.

use std::error::Error;
use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::time::Duration;

use cokern::Cx;
use cokern::net::{BindOptions, TcpListener};
use cokern_os::sync::Caller;
use cokern_os::{FdExt, Runtime, StopSignals};

use crate::server::{Service, serve};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// How long the requests in flight have to finish.
const GRACE: Duration = Duration::from_secs(10);

struct Options {
    address: SocketAddr,
    cores: usize,
    backend: Backend,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Backend {
    #[cfg(target_os = "linux")]
    #[default]
    Epoll,
    #[cfg(target_os = "linux")]
    Uring,
    #[cfg_attr(not(target_os = "linux"), default)]
    Polling,
}

/// The whole of a server called `name`.
pub fn main(name: &str, service: Service) -> ExitCode {
    let usage = format!("usage: {name} ADDR [--cores N] [--backend epoll|uring|polling]");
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
    let backend = arguments.opt_value_from_fn("--backend", |text| match text {
        #[cfg(target_os = "linux")]
        "epoll" => Ok(Backend::Epoll),
        #[cfg(target_os = "linux")]
        "uring" => Ok(Backend::Uring),
        "polling" => Ok(Backend::Polling),
        _ => Err("--backend takes polling, and on Linux also epoll or uring"),
    })?;
    let address = arguments.opt_free_from_fn(|text| {
        let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.ok_or("ADDR is an address and a port, such as 127.0.0.1:8080")
    })?;
    if let Some(extra) = arguments.finish().first() {
        return Err(format!("unexpected argument {extra:?}").into());
    }
    let address = address.ok_or("ADDR is missing")?;
    Ok(Options { address, cores: cores.unwrap_or(1), backend: backend.unwrap_or_default() })
}

fn run(options: &Options, service: Service) -> Outcome<()> {
    let signals = StopSignals::new()?;
    let builder = Runtime::builder().cores(options.cores);
    let runtime = match options.backend {
        #[cfg(target_os = "linux")]
        Backend::Epoll => builder.start(cokern_epoll::Epoll::new),
        #[cfg(target_os = "linux")]
        Backend::Uring => builder.start(cokern_uring::Uring::new),
        Backend::Polling => builder.start(cokern_polling::Polling::new),
    }?;

    let cannot_listen =
        |error: cokern::Error| format!("cannot listen on {}: {error}", options.address);
    // Linux spreads connections over listeners that share a port. The portable way is to share a listener.
    let shares_port = options.cores > 1 && options.backend != Backend::Polling;
    let (mut address, mut duplicate) = (options.address, None);
    if shares_port {
        // A shared port would quietly be shared with another server, too.
        std::net::TcpListener::bind(address).map_err(|error| cannot_listen(error.into()))?;
    }
    for core in 0..options.cores {
        let (earlier, passes_on) = (duplicate.take(), !shares_port && core + 1 < options.cores);
        let job = runtime.job().core(core).spawn(move |cx| {
            let listener = match earlier {
                Some(listener) => TcpListener::from_std(cx, listener),
                None => listen(cx, address, shares_port),
            }?;
            let duplicate = passes_on.then(|| listener.try_clone_fd()).transpose()?;
            let address = listener.local_addr()?;
            cx.task().name("listener").spawn(move |cx| serve(cx, &listener, service))?.detach();
            cokern::Result::Ok((address, duplicate.map(std::net::TcpListener::from)))
        })?;
        (address, duplicate) = job.join(Caller::thread())?.map_err(cannot_listen)?;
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

fn listen(cx: &Cx, address: SocketAddr, shares_port: bool) -> cokern::Result<TcpListener> {
    let mut options = BindOptions::default();
    options.reuse_port = shares_port;
    let listener = TcpListener::bind_with(cx, address, &options)?;
    // Connections inherit both. The probes end one whose peer has vanished.
    listener.set_nodelay(true)?;
    listener.set_keepalive(true)?;
    Ok(listener)
}
