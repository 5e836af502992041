//! An HTTP server on loopback that stands between the enlarger and a provider's emulator, and makes trouble on request.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: Vec<String>,
    pub body: String,
}

pub type Reply = (u16, String);

/// A reply with the headers that matter to a client.
#[derive(Clone)]
pub struct WholeReply {
    pub status: u16,
    /// Each with its line's end.
    headers: String,
    pub body: String,
}

impl From<Reply> for WholeReply {
    fn from((status, body): Reply) -> Self {
        Self {
            status,
            headers: String::new(),
            body,
        }
    }
}

/// What happens to the next request that has some words in it.
#[derive(Clone)]
pub enum Fault {
    /// It gets this answer, and never reaches the provider.
    Answer(u16, String),
    /// It takes effect, and the connection then breaks.
    LostReply,
    /// The same, and until it is made again every other request is answered as it was last time.
    LostAndUnseen,
    /// It takes effect, and is answered after so many seconds.
    Slow(u64),
}

#[derive(Default)]
struct State {
    faults: Vec<(String, Fault)>,
    /// The requests that reached the provider, and succeeded.
    passed: Vec<Request>,
    /// Those too that did not.
    asked: Vec<Request>,
    /// By each request's question.
    last_replies: HashMap<String, WholeReply>,
    /// Those are given until a request has these words.
    stale_until: Option<String>,
}

pub struct Proxy {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Request {
    fn has(&self, words: &str) -> bool {
        // The enlarger's check of its rights is no call that a test waits for, unless it names that.
        let is_check = |text: &str| {
            text.contains("DryRun")
                || text.contains(r#""new_size":1}"#)
                || text.contains("tag-key&Filter.1.Value.1=volgrow.io%2Fenlarge")
        };
        is_check(&self.body) == is_check(words) && self.text().contains(words)
    }

    fn text(&self) -> String {
        format!("{} {} {}", self.method, self.path, self.body)
    }

    /// The same for two that ask the same thing. Each of a program's descriptions has an ID of its own.
    fn question(&self) -> String {
        self.text().split("requestId").next().unwrap().to_owned()
    }

    pub fn header(&self, name: &str) -> &str {
        let mut all = self.headers.iter();
        all.find_map(|header| header.strip_prefix(name)?.strip_prefix(": "))
            .unwrap_or_default()
    }

    /// A parameter of its form.
    pub fn parameter(&self, name: &str) -> String {
        let mut pairs = form_urlencoded::parse(self.body.as_bytes());
        pairs.find(|(key, _)| key == name).unwrap().1.into_owned()
    }

    /// Sends it on as it is, so that its signature holds.
    pub fn forward(&self, url: &str, curl_options: &[&str]) -> Reply {
        let reply = self.forward_whole(url, curl_options);
        (reply.status, reply.body)
    }

    pub fn forward_whole(&self, url: &str, curl_options: &[&str]) -> WholeReply {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "-w",
            "\n%header{set-cookie}\n%{http_code}",
            "-X",
            &self.method,
            &format!("{url}{}", self.path),
        ]);
        curl.args(self.headers.iter().flat_map(|header| ["-H", header]))
            .args(curl_options);
        if !self.body.is_empty() {
            curl.args(["--data-raw", &self.body]);
        }
        let output = String::from_utf8(curl.output().unwrap().stdout).unwrap();
        let [status, cookie, body] = Vec::from_iter(output.rsplitn(3, '\n'))[..] else {
            panic!("{output}")
        };
        WholeReply {
            status: status.parse().unwrap(),
            headers: cookie
                .lines()
                .map(|cookie| format!("Set-Cookie: {cookie}\r\n"))
                .collect(),
            body: body.to_owned(),
        }
    }
}

impl Proxy {
    /// With `tls_directory`, it serves the server.crt and server.key in that.
    pub fn start<R: Into<WholeReply>>(
        tls_directory: Option<&str>,
        provider: impl Fn(&Request) -> R + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            state: Arc::default(),
        };
        let (state, provider, tls) = (
            proxy.state.clone(),
            Arc::new(move |request: &Request| provider(request).into()),
            tls_directory.map(tls_config),
        );
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, provider, tls) = (state.clone(), provider.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(
                        StreamOwned::new(ServerConnection::new(tls).unwrap(), stream),
                        &state,
                        &*provider,
                    ),
                    None => serve(stream, &state, &*provider),
                });
            }
        });
        proxy
    }

    pub fn once(&self, words: &str, fault: Fault) {
        self.state.lock().faults.push((words.to_owned(), fault));
    }

    pub fn passed(&self, words: &str) -> Vec<Request> {
        let state = self.state.lock();
        state
            .passed
            .iter()
            .filter(|request| request.has(words))
            .cloned()
            .collect()
    }

    pub fn asked(&self, words: &str) -> Vec<Request> {
        self.state
            .lock()
            .asked
            .iter()
            .filter(|request| request.has(words))
            .cloned()
            .collect()
    }

    /// Answers each request as it did last time, until one has these words.
    pub fn go_stale_until(&self, words: &str) {
        self.state.lock().stale_until = Some(words.to_owned());
    }

    #[track_caller]
    pub fn assert_faults_struck(&self) {
        let waiting: Vec<_> = self
            .state
            .lock()
            .faults
            .iter()
            .map(|(words, _)| words.clone())
            .collect();
        assert_eq!(waiting, Vec::<String>::new());
    }
}

fn tls_config(directory: &str) -> Arc<ServerConfig> {
    let certificate = CertificateDer::from_pem_file(format!("{directory}/server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(format!("{directory}/server.key")).unwrap();
    #[allow(deprecated, reason = "the product uses ring too")]
    let provider = rustls::crypto::ring::default_provider();
    let builder =
        ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    Arc::new(
        builder
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap(),
    )
}

/// Answers one request.
fn serve(
    stream: impl Read + Write,
    state: &Mutex<State>,
    provider: &dyn Fn(&Request) -> WholeReply,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let request = read(&mut stream)?;
    let (fault, stale) = {
        let state = &mut *state.lock();
        state.asked.push(request.clone());
        state.stale_until.take_if(|words| request.has(words));
        let index = state
            .faults
            .iter()
            .position(|(words, _)| request.has(words));
        let stale = state
            .stale_until
            .as_ref()
            .and(state.last_replies.get(&request.question()).cloned());
        (index.map(|index| state.faults.remove(index)), stale)
    };
    let WholeReply {
        status,
        headers,
        body,
    } = match (&fault, stale) {
        (Some((_, Fault::Answer(status, body))), _) => (*status, body.clone()).into(),
        (_, Some(stale)) => stale,
        _ => {
            let (reply, state) = (provider(&request), &mut *state.lock());
            state.last_replies.insert(request.question(), reply.clone());
            match reply.status {
                200..300 => state.passed.push(request),
                status => eprintln!("{}: {status} {}", request.text(), reply.body),
            }
            reply
        }
    };
    match fault {
        Some((_, Fault::LostReply)) => return None,
        Some((words, Fault::LostAndUnseen)) => {
            state.lock().stale_until = Some(words);
            return None;
        }
        Some((_, Fault::Slow(seconds))) => thread::sleep(Duration::from_secs(seconds)),
        _ => {}
    }
    let reply = format!(
        "HTTP/1.1 {status} Status\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream
        .get_mut()
        .write_all(reply.as_bytes())
        .and_then(|()| stream.get_mut().flush())
        .ok()
}

fn read(stream: &mut impl BufRead) -> Option<Request> {
    let lines = stream.lines().map_while(Result::ok);
    let mut headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let first = headers.first()?.clone();
    let mut words = first.split(' ').map(str::to_owned);
    headers.remove(0);
    let length = headers.iter().find_map(|header| {
        header
            .to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = String::new();
    stream
        .take(length.unwrap_or(0))
        .read_to_string(&mut body)
        .ok()?;
    Some(Request {
        method: words.next()?,
        path: words.next()?,
        headers,
        body,
    })
}
