//! A TCP relay on loopback that can delay replies, or drop one and hang up.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Stands between clients and a server until it is dropped.
pub struct Relay {
    /// The server's URL with the relay's address.
    pub url: String,
    address: std::net::SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    closed: AtomicBool,
    round_trips: AtomicUsize,
    /// The round trip whose reply is dropped. Zero is none.
    cut_at: AtomicUsize,
}

impl Relay {
    /// Relays to the server in `url`, and holds each reply back for `delay`.
    pub fn new(url: &str, delay: Duration) -> Self {
        let server = url
            .rsplit('@')
            .next()
            .and_then(|rest| rest.split('/').next())
            .expect("a host and a port")
            .to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let relay = Self { url: url.replace(&server, &address.to_string()), address, state: Arc::default() };
        let state = relay.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                if let Ok(server) = TcpStream::connect(&server) {
                    drop(serve(client, server, delay, state.clone()));
                }
            }
        });
        relay
    }

    /// How often a server has begun to answer a client.
    pub fn round_trips(&self) -> usize {
        self.state.round_trips.load(SeqCst)
    }

    /// Lets `passed` more replies through, then drops one and closes its connection.
    pub fn cut_after(&self, passed: usize) {
        self.state.cut_at.store(self.round_trips() + passed + 1, SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

fn serve(client: TcpStream, server: TcpStream, delay: Duration, state: Arc<State>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let asked = Arc::new(AtomicBool::new(false));
    let (requests, mut to_server, asking) = (client.try_clone()?, server.try_clone()?, asked.clone());
    std::thread::spawn(move || {
        pump(requests, |bytes| {
            asking.store(true, SeqCst);
            to_server.write_all(bytes).is_ok()
        });
        drop(to_server.shutdown(Shutdown::Both));
    });
    // A queue, so that the parts of one reply share one delay.
    let (queue, due) = mpsc::channel::<(Instant, Vec<u8>)>();
    std::thread::spawn(move || {
        pump(server, |bytes| {
            let cut = asked.swap(false, SeqCst)
                && state.round_trips.fetch_add(1, SeqCst) + 1 == state.cut_at.load(SeqCst);
            !cut && queue.send((Instant::now() + delay, bytes.to_vec())).is_ok()
        });
    });
    std::thread::spawn(move || {
        for (time, bytes) in due {
            std::thread::sleep(time.saturating_duration_since(Instant::now()));
            drop((&client).write_all(&bytes));
        }
        drop(client.shutdown(Shutdown::Both));
    });
    Ok(())
}

fn pump(mut from: TcpStream, mut forward: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while from.read(&mut buffer).is_ok_and(|count| count > 0 && forward(&buffer[..count])) {}
}
