// A chat server over TLS and WebSocket, on every core. The path of a client's URL names its room.
//
// `chat ADDR CERTIFICATES.pem KEY.pem`

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use cokern::net::{BindOptions, TcpListener, TcpStream};
use cokern::{Cx, select};
use cokern_os::process::Command;
use cokern_os::sync::{Caller, broadcast};
use cokern_os::{Runtime, StopSignals};
use rustls::crypto::ring;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tungstenite::handshake::server::Request;
use tungstenite::protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode};
use tungstenite::{Error, Message, Utf8Bytes};

/// For a handshake, a write, a command and the drain.
const PATIENCE: Duration = Duration::from_secs(10);

struct Server {
    tls: Arc<ServerConfig>,
    /// No task waits while it holds this lock.
    rooms: Mutex<HashMap<String, broadcast::Sender<Utf8Bytes>>>,
}

fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let [_, address, certificates, key] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: chat ADDR CERTIFICATES.pem KEY.pem");
    };
    let chain = CertificateDer::pem_file_iter(certificates)?.collect::<Result<_, _>>()?;
    #[allow(deprecated, reason = "ring builds quickly, but has no post-quantum key exchange")]
    let tls = ServerConfig::builder_with_provider(ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?);
    let server: &Server = Box::leak(Box::new(Server { tls, rooms: Mutex::default() }));

    let (signals, mut address) = (StopSignals::new()?, address.parse()?);
    // Or the cores would share the port with a server that is already there.
    drop(std::net::TcpListener::bind::<SocketAddr>(address)?);
    let runtime = Runtime::builder().start(cokern_epoll::Epoll::new)?;
    for core in 0..runtime.cores() {
        let job = runtime.job().core(core).spawn(move |cx| listen(cx, address, server))?;
        address = job.join(Caller::thread())??;
    }
    println!("listening on {address}");
    signals.wait(Caller::thread())?;
    tracing::info!(cancelled = runtime.drain(PATIENCE)?.cancelled, "drained");
    Ok(())
}

fn listen(cx: &Cx, address: SocketAddr, server: &'static Server) -> Result<SocketAddr> {
    let mut options = BindOptions::default();
    options.reuse_port = true;
    let listener = TcpListener::bind_with(cx, address, &options)?;
    let address = listener.local_addr()?;
    let accept = move |cx: &Cx| {
        for stream in listener.incoming() {
            let spawn = |stream| Ok(cx.spawn(move |cx| serve(cx, stream, server))?);
            if let Err(error) = stream.and_then(spawn).map(|client| client.detach()) {
                tracing::warn!(%error, "cannot take a client");
                let _ = cx.sleep(Duration::from_millis(50));
            }
        }
    };
    cx.spawn(accept)?.detach();
    Ok(address)
}

fn serve(cx: &Cx, stream: TcpStream, server: &Server) {
    let _span = tracing::info_span!("client", peer = ?stream.peer_addr().ok()).entered();
    let mut room = String::new();
    if let Err(error) = converse(cx, &stream, server, &mut room) {
        tracing::warn!(%error, "lost");
    }
    let mut rooms = server.rooms.lock().unwrap();
    if rooms.get(&room).is_some_and(|room| room.receiver_count() == 0) {
        rooms.remove(&room);
    }
}

#[allow(clippy::result_large_err, reason = "tungstenite chooses the types")]
fn converse(cx: &Cx, stream: &TcpStream, server: &Server, name: &mut String) -> Result<()> {
    let tls = StreamOwned::new(ServerConnection::new(server.tls.clone())?, stream);
    let mut membership = None;
    let join = |request: &Request, response| {
        *name = request.uri().path().into();
        let mut rooms = server.rooms.lock().unwrap();
        let room = rooms.entry(name.clone()).or_insert_with(|| broadcast::Sender::new(256));
        membership = Some((room.clone(), room.subscribe()));
        Ok(response)
    };
    let limits = WebSocketConfig::default().read_buffer_size(4096).max_message_size(Some(1 << 16));
    let limits = limits.max_frame_size(limits.max_message_size);
    let handshake = || tungstenite::accept_hdr_with_config(tls, join, Some(limits));
    let accepted = cx.time_limit(PATIENCE, handshake).map_err(|_| anyhow!("a slow handshake"))?;
    let mut socket = accepted.map_err(|error| anyhow!("{error}"))?;
    let (room, messages) = membership.expect("the handshake has called `join`");
    tracing::info!(room = name, "joined");

    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_read_nonblocking(true);
    let show =
        |heard: cokern::Result<_>| heard.map_or_else(|e| e.to_string().into(), Message::Text);
    while !cx.is_draining() {
        match socket.read() {
            Ok(Message::Text(text)) if text == "/date" => socket.send(date(cx)?.into())?,
            Ok(Message::Text(text)) => _ = room.send(text)?,
            // The next read answers it, and nothing may be sent before.
            Ok(Message::Close(_)) => continue,
            Ok(_) => {}
            Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => select! { cx;
                () = readable(stream) => {}
                heard = recv(&messages) => socket.send(show(heard))?,
                () = draining(cx) => {}
            }?,
            Err(Error::ConnectionClosed) => return Ok(()),
            Err(error) => bail!(error),
        }
        (0..messages.len()).try_for_each(|_| socket.send(show(messages.try_recv())))?;
    }

    socket.close(Some(CloseFrame { code: CloseCode::Away, reason: "shutting down".into() }))?;
    stream.set_read_nonblocking(false);
    // Until the client's own Close frame.
    while socket.read().is_ok() {}
    Ok(())
}

fn date(cx: &Cx) -> Result<String> {
    let output = cx.timeout(PATIENCE, || Command::new("date").arg("-Iseconds").output(cx))?;
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
