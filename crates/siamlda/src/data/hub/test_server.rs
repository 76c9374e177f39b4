//! An HTTP server on the loopback interface that misbehaves on cue.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy)]
pub(super) enum Reply {
    /// The file, or the rest of it if a range is asked for.
    Honest,
    /// The whole file, whatever range is asked for.
    IgnoreRange,
    Status(u16),
    Redirect(&'static str),
    /// Like `Honest`, but closes the connection after this many bytes.
    CutAfter(usize),
    /// Like `Honest`, but falls silent after this many bytes.
    StallAfter(usize),
    /// Closes the connection without a word.
    HangUp,
}

pub(super) struct Server {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
    is_closed: Arc<AtomicBool>,
}

impl Server {
    /// Serves `file` at every path. Replies follow the script, whose last entry repeats.
    pub(super) fn start(file: &[u8], script: &[Reply]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
            is_closed: Arc::default(),
        };
        let file = file.to_vec();
        let script = script.to_vec();
        let requests = server.requests.clone();
        let is_closed = server.is_closed.clone();
        thread::spawn(move || {
            let mut stalled = Vec::new();
            let streams = listener
                .incoming()
                .flatten()
                .take_while(|_| !is_closed.load(Ordering::SeqCst));
            for (index, stream) in streams.enumerate() {
                let reply = script[index.min(script.len() - 1)];
                // The client hangs up early in some tests.
                let _ = answer(&stream, &file, reply, &requests);
                if let Reply::StallAfter(_) = reply {
                    stalled.push(stream);
                }
            }
        });
        server
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The target of each request so far, followed by ` from N` if it asked for a range.
    pub(super) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(
    mut stream: &TcpStream,
    file: &[u8],
    reply: Reply,
    requests: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let head: Vec<_> = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|l| !l.is_empty())
        .collect();
    let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    let start: Option<usize> = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("range: bytes=")?
            .strip_suffix('-')?
            .parse()
            .ok()
    });
    requests
        .lock()
        .unwrap()
        .push(start.map_or(target.into(), |start| format!("{target} from {start}")));

    let (status, body) = match (reply, start) {
        (Reply::HangUp, _) => return Ok(()),
        (Reply::Status(code), _) => (format!("{code} No"), &[][..]),
        (Reply::Redirect(location), _) => (format!("302 Found\r\nLocation: {location}"), &[][..]),
        (Reply::IgnoreRange, _) | (_, None) => ("200 OK".into(), file),
        (_, Some(start)) => ("206 Partial Content".into(), &file[start..]),
    };
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    match reply {
        Reply::CutAfter(length) | Reply::StallAfter(length) => {
            stream.write_all(&body[..length.min(body.len())])
        }
        _ => stream.write_all(body),
    }
}
