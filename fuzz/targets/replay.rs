//! The replay parser, and the simulator under whatever choices it lets through.

#![no_main]

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use cokern::net::{TcpListener, TcpStream};
use cokern_mock::{Faults, Replay, Sim, Simulation};

fn greeting(sim: &Sim) {
    let limit = Duration::from_secs(1);
    sim.host("server", move |cx| {
        cx.timeout(limit, || TcpListener::bind(cx, "0.0.0.0:7")?.accept()?.0.write_all(b"hello"))
    });
    let client = sim.host("client", move |cx| {
        cx.timeout(limit, || TcpStream::connect(cx, "server:7")?.read_exact(&mut [0; 5]))
    });
    let _ = sim.join(client);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // As text, and as the payload of a string whose outside is right.
    let wrapped = [1, 2].map(|version| format!("cokern{version}-{}", BASE64.encode(bytes)));
    for text in wrapped.into_iter().chain([String::from_utf8_lossy(bytes).into()]) {
        match text.parse::<Replay>() {
            Ok(replay) => {
                assert_eq!(replay.to_string().parse(), Ok(replay));
                // It may well diverge, but it must end.
                let _ = Simulation::new().faults(Faults::network()).replay(&text).run(greeting);
            }
            Err(error) => assert!(error.to_string().starts_with("the replay string")),
        }
    }
});
