//! An upstream server for the cache, which remembers what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::Project;

/// On this machine's loopback. Unlike `127.0.0.1`, a container asks its proxy for it.
const HOST: &str = "127.0.0.2";

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

pub struct Server {
    pub host: &'static str,
    pub url: String,
    shared: Arc<Mutex<(Handler, Vec<String>)>>,
}

pub struct Request {
    pub method: String,
    /// For a request to a proxy, the whole URL.
    pub path: String,
    /// In lower case.
    pub headers: String,
    pub body: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: String,
    pub body: Vec<u8>,
    /// It states this many bytes more than it has, and closes the connection after the pause.
    pub missing: (usize, Duration),
}

impl Reply {
    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn redirect(to: &str) -> Self {
        Self::status(302).with("Location", to)
    }

    pub fn with(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }
}

impl Server {
    pub fn http(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, Arc::new(handler))
    }

    /// Its certificate is written to the project's `server.pem`.
    pub fn https(
        project: &Project,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let made = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
        project.write("server.pem", made.cert.pem());
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[allow(deprecated, reason = "it is the provider that drydock is built with")]
        let config = ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
        Self::start(Some(Arc::new(config)), Arc::new(handler))
    }

    fn start(tls: Option<Arc<ServerConfig>>, handler: Handler) -> Self {
        let listener = TcpListener::bind((HOST, 0)).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new((handler, Vec::new())));
        let server = Self { host: HOST, url, shared: shared.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, shared) = (tls.clone(), shared.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(
                        StreamOwned::new(ServerConnection::new(tls).unwrap(), stream),
                        &shared,
                    ),
                    None => serve(stream, &shared),
                });
            }
        });
        server
    }

    pub fn answer_with(&self, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.shared.lock().unwrap().0 = Arc::new(handler);
    }

    /// The requests since the last call, as "GET /path".
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().unwrap().1)
    }
}

fn serve(stream: impl Read + Write, shared: &Mutex<(Handler, Vec<String>)>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let mut words = head.split(' ').map(str::to_owned);
    let (method, path) = (words.next().unwrap(), words.next().unwrap());
    let headers = head.to_lowercase();
    let length = headers.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let handler = {
        let mut shared = shared.lock().unwrap();
        shared.1.push(format!("{method} {path}"));
        shared.0.clone()
    };
    let Reply { status, headers, body, missing } =
        handler(&Request { method, path, headers, body });
    let length = body.len() + missing.0;
    let stream = stream.get_mut();
    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n");
    stream.write_all(&[head.as_bytes(), headers.as_bytes(), b"\r\n", &body].concat())?;
    stream.flush()?;
    thread::sleep(missing.1);
    Ok(())
}
