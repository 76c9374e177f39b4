//! An HTTP server on the loopback interface that misbehaves on cue.
//!
//! It also stands in for a proxy, by serving the file itself: it never connects to anything.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone)]
pub(super) enum Reply {
    /// The file, or the rest of it if a range is asked for. As a proxy, it serves that in the tunnel.
    Honest,
    /// The whole file, whatever range is asked for.
    IgnoreRange,
    Status(u16),
    /// HTTP 429 with this header.
    TooMany(String),
    Redirect(String),
    /// Like `Honest`, but closes the connection after this many bytes.
    CutAfter(usize),
    /// Like `Honest`, but falls silent after this many bytes.
    StallAfter(usize),
    /// Closes the connection without a word.
    HangUp,
    /// Like `Honest`, after a SOCKS5 handshake.
    Socks,
}

/// A request's first line and headers.
struct Request(Vec<String>);

pub(super) struct Server {
    pub(super) address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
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
            for (index, stream) in listener.incoming().flatten().enumerate() {
                if is_closed.load(Ordering::SeqCst) {
                    break;
                }
                let reply = &script[index.min(script.len() - 1)];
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
        let describe = |request: &Request| match request.range_start() {
            Some(start) => format!("{} from {start}", request.target()),
            None => request.target().into(),
        };
        self.requests.lock().unwrap().iter().map(describe).collect()
    }

    /// A header's value in each request so far, or an empty string.
    pub(super) fn headers(&self, name: &str) -> Vec<String> {
        let value = |request: &Request| request.header(name).unwrap_or_default().into();
        self.requests.lock().unwrap().iter().map(value).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}

impl Request {
    fn target(&self) -> &str {
        self.0[0].split(' ').nth(1).unwrap_or_default()
    }

    fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.0.iter().filter_map(|line| line.split_once(": "));
        let (_, value) = headers.find(|(found, _)| found.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    fn range_start(&self) -> Option<usize> {
        let range = self.header("range")?.strip_prefix("bytes=")?;
        range.strip_suffix('-')?.parse().ok()
    }
}

fn answer(
    mut stream: &TcpStream,
    file: &[u8],
    reply: &Reply,
    requests: &Mutex<Vec<Request>>,
) -> io::Result<()> {
    if let Reply::Socks = reply {
        accept_socks(stream)?;
    }
    let read_request = || {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        Request(lines.take_while(|line| !line.is_empty()).collect())
    };
    let mut request = read_request();
    if request
        .0
        .first()
        .is_some_and(|line| line.starts_with("CONNECT"))
    {
        requests.lock().unwrap().push(request);
        (&mut &*stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        request = read_request();
    }
    if request.0.is_empty() {
        return Ok(());
    }
    let start = request.range_start();
    requests.lock().unwrap().push(request);

    let (status, body): (String, &[u8]) = match (reply, start) {
        (Reply::HangUp, _) => return Ok(()),
        (Reply::Status(code), _) => (format!("{code} No"), &[]),
        (Reply::TooMany(header), _) => (format!("429 No\r\n{header}"), &[]),
        (Reply::Redirect(location), _) => (format!("302 Found\r\nLocation: {location}"), &[]),
        (Reply::IgnoreRange, _) | (_, None) => ("200 OK".into(), file),
        (_, Some(start)) if start >= file.len() => ("416 Range Not Satisfiable".into(), &[]),
        (_, Some(start)) => ("206 Partial Content".into(), &file[start..]),
    };
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    match *reply {
        Reply::CutAfter(length) | Reply::StallAfter(length) => {
            stream.write_all(&body[..length.min(body.len())])
        }
        _ => stream.write_all(body),
    }
}

/// The server's side of RFC 1928, for a client that asks for an IPv4 address without logging in.
fn accept_socks(mut stream: &TcpStream) -> io::Result<()> {
    let mut greeting = [0; 3];
    stream.read_exact(&mut greeting)?;
    if greeting != [5, 1, 0] {
        return Err(io::ErrorKind::InvalidData.into());
    }
    stream.write_all(&[5, 0])?;
    // Version, command, a reserved byte, the kind of address, the address and the port.
    stream.read_exact(&mut [0; 10])?;
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
}
