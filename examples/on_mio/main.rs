//! A program with a `mio` loop of its own gives its tasks TCP, without writing any socket code.

#[cfg(unix)]
mod poller;

#[cfg(unix)]
fn main() -> Result<(), cokern::Failure> {
    use cokern::net::{TcpListener, TcpStream};

    let mut kernel = cokern::Kernel::new(poller::Mio::new()?);
    let listener = TcpListener::bind(kernel.cx(), "127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let client =
        kernel.spawn(move |cx| std::io::read_to_string(TcpStream::connect(cx, address)?))?;
    let server = kernel.spawn(move |_| listener.accept()?.0.write_all(b"hello through mio"))?;
    kernel.join(server)??;
    println!("{}", kernel.join(client)?.map_err(cokern::Error::from)?);
    Ok(())
}

#[cfg(not(unix))]
fn main() -> Result<(), &'static str> {
    Err("`mio` can watch a bare descriptor only on Unix")
}
