//! A TCP relay on loopback that can delay replies, drop one and hang up, or rewrite requests.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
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
    /// For the replies to the next commits.
    mishaps: Mutex<Vec<Mishap>>,
    rewrites: Mutex<Vec<Rewrite>>,
    counts_only_changed_rows: AtomicBool,
}

struct Rewrite {
    from: &'static str,
    to: String,
    count: usize,
}

impl Rewrite {
    fn apply(&mut self, request: &mut [u8]) {
        if let Some(start) = request.windows(self.from.len()).position(|text| text == self.from.as_bytes()) {
            request[start..][..self.from.len()].copy_from_slice(self.to.as_bytes());
            self.count += 1;
        }
    }
}

/// What happens to a reply.
#[derive(Clone, Copy)]
pub enum Mishap {
    /// It is dropped, and its connection closed.
    Dropped,
    /// It comes this much later.
    Late(Duration),
}

impl Relay {
    /// Relays to the server in `url`, and holds each reply back for `delay`.
    pub fn new(url: &str, delay: Duration) -> Self {
        let server = address_in(url).to_owned();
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

    /// Spoils the reply to one of the next commits.
    pub fn spoil_commit(&self, mishap: Mishap) {
        self.state.mishaps.lock().unwrap().push(mishap);
    }

    /// Replaces a text in requests with one that is no longer. Spaces keep the length of the packet.
    pub fn rewrite(&self, from: &'static str, to: &str) {
        self.state.rewrites.lock().unwrap().push(Rewrite {
            from,
            to: format!("{to:0$}", from.len()),
            count: 0,
        });
    }

    /// Clears the flag `CLIENT_FOUND_ROWS` when a client of MySQL connects.
    pub fn count_only_changed_rows(&self) {
        self.state.counts_only_changed_rows.store(true, SeqCst);
    }

    /// In how many requests a text has been replaced.
    pub fn rewritten(&self, from: &str) -> usize {
        self.state.rewrites.lock().unwrap().iter().filter(|it| it.from == from).map(|it| it.count).sum()
    }

    /// Whether each mishap has met a commit.
    pub fn has_spoilt_all(&self) -> bool {
        self.state.mishaps.lock().unwrap().is_empty()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

pub(crate) fn address_in(url: &str) -> &str {
    url.rsplit('@').next().and_then(|rest| rest.split('/').next()).expect("a host and a port")
}

fn serve(client: TcpStream, server: TcpStream, delay: Duration, state: Arc<State>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // For each request, what is to happen to its reply.
    let (asking, asked) = mpsc::channel();
    let commits = Arc::new(Mutex::new(Commits::default()));
    let seen = commits.clone();
    let (requests, mut to_server, shared) = (client.try_clone()?, server.try_clone()?, state.clone());
    std::thread::spawn(move || {
        let mut is_first = true;
        pump(requests, |bytes| {
            // The client's flags follow the header of its first packet.
            if std::mem::take(&mut is_first) && shared.counts_only_changed_rows.load(SeqCst) {
                bytes[4] &= !2;
            }
            let commits = seen.lock().unwrap().is_in(bytes);
            let _ = asking.send(commits.then(|| shared.mishaps.lock().unwrap().pop()).flatten());
            shared.rewrites.lock().unwrap().iter_mut().for_each(|rewrite| rewrite.apply(bytes));
            to_server.write_all(bytes).is_ok()
        });
        drop(to_server.shutdown(Shutdown::Both));
    });
    // A queue, so that the parts of one reply share one delay.
    let (queue, due) = mpsc::channel::<(Instant, Vec<u8>)>();
    std::thread::spawn(move || {
        pump(server, |bytes| {
            commits.lock().unwrap().note(bytes);
            let request =
                if only_confirms_closes(bytes) { None } else { asked.try_iter().reduce(Option::or) };
            let cut =
                request.is_some() && state.round_trips.fetch_add(1, SeqCst) + 1 == state.cut_at.load(SeqCst);
            let delay = match request.flatten() {
                Some(Mishap::Dropped) => return false,
                Some(Mishap::Late(more)) => delay + more,
                None => delay,
            };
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

/// tokio-postgres closes a statement without waiting, so the confirmation can come after the next request. Taken for
/// the reply to that, it would let a test go on while the server is still committing.
fn only_confirms_closes(reply: &[u8]) -> bool {
    reply.chunks(11).all(|messages| matches!(messages, [b'3', 0, 0, 0, 4, b'Z', 0, 0, 0, 5, _]))
}

/// Recognises COMMIT on one connection: as text, or as a statement that MySQL's protocol has prepared.
#[derive(Default)]
struct Commits {
    preparing: bool,
    statement: Option<Vec<u8>>,
}

impl Commits {
    fn is_in(&mut self, request: &[u8]) -> bool {
        const PREPARE: u8 = 0x16;
        const EXECUTE: u8 = 0x17;
        const CLOSE: u8 = 0x19;
        // A packet has a header of four bytes, and then its command.
        match request {
            // This has no reply, so the next request can arrive with it.
            [5, 0, 0, 0, CLOSE, _, _, _, _, next @ ..] => self.is_in(next),
            [_, _, _, 0, PREPARE, text @ ..] => {
                self.preparing = text == b"COMMIT" || text == b"SET autocommit = ON";
                false
            }
            [_, _, _, 0, EXECUTE, rest @ ..] => {
                self.statement.as_ref().is_some_and(|id| rest.starts_with(id))
            }
            _ => request.split(|byte| !byte.is_ascii_uppercase()).any(|word| word == b"COMMIT"),
        }
    }

    fn note(&mut self, reply: &[u8]) {
        if std::mem::take(&mut self.preparing) {
            self.statement = reply.get(5..9).map(Vec::from);
        }
    }
}

fn pump(mut from: TcpStream, mut forward: impl FnMut(&mut [u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while from.read(&mut buffer).is_ok_and(|count| count > 0 && forward(&mut buffer[..count])) {}
}
