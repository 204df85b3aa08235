//! One server at a time, and requests to its REST routes.

use std::process::Command;
use std::time::{Duration, Instant};

use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use super::process::{Finished, Process, START_PATIENCE, run, serve};
use super::{PATIENCE, text, wav};

/// Tests take turns, since a server uses every core and two first starts would race to download.
static LATEST: Mutex<Option<Running>> = Mutex::const_new(None);

struct Running {
    process: Process,
    address: String,
    /// Whether it has the usual settings, and so can be left for the next test.
    usual: bool,
}

impl Running {
    async fn start(command: &mut Command, usual: bool, http: &Client) -> Self {
        let (mut process, mut log) = (Process::spawn(command), String::new());
        let address = loop {
            let line = process.log_line().unwrap_or_else(|| panic!("the server did not start:\n{log}"));
            match line.split_once("listening on http://") {
                Some((_, address)) => break address.split('"').next().unwrap().to_owned(),
                None => log += &(line + "\n"),
            }
        };
        let began = Instant::now();
        let probe = async || http.get(format!("http://{address}/readyz")).send().await;
        while !probe().await.is_ok_and(|response| response.status() == 200) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let hopeful = process.is_running() && began.elapsed() < START_PATIENCE;
            assert!(hopeful, "the server did not become ready:\n{}", process.unread_log());
        }
        Self { process, address, usual }
    }
}

/// Runs a command that loads models, with no server beside it.
pub async fn run_alone(command: &mut Command) -> Finished {
    let mut latest = LATEST.lock().await;
    *latest = None;
    run(command)
}

/// A ready server that another one relies on. It waits for no other test's, and is killed when dropped.
pub struct Neighbour {
    pub url: String,
    _process: Process,
}

impl Neighbour {
    pub async fn start(command: &mut Command) -> Self {
        let Running { process, address, .. } =
            Running::start(command, false, &Client::builder().no_proxy().build().unwrap()).await;
        Self { url: format!("http://{address}"), _process: process }
    }
}

/// A ready server. Other tests wait until this is dropped.
pub struct Server {
    pub address: String,
    http: Client,
    latest: MutexGuard<'static, Option<Running>>,
}

impl Server {
    pub async fn usual() -> Self {
        Self::obtain(&mut serve(&[]), true).await
    }

    pub async fn start(command: &mut Command) -> Self {
        Self::obtain(command, false).await
    }

    async fn obtain(command: &mut Command, usual: bool) -> Self {
        let mut latest = LATEST.lock().await;
        let http = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let reusable =
            latest.take().and_then(|mut last| (usual && last.process.is_running()).then_some(last));
        let running = match reusable {
            Some(running) => running,
            None => Running::start(command, usual, &http).await,
        };
        Self { address: latest.insert(running).address.clone(), http, latest }
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().await.unwrap()
    }

    /// The value of `antiphon_NAME_total`.
    pub async fn counter(&self, name: &str) -> u64 {
        self.metric(&format!("{name}_total")).await as u64
    }

    /// `series` is a name without `antiphon_`, and its labels.
    pub async fn metric(&self, series: &str) -> f64 {
        self.find_metric(series).await.expect(series)
    }

    pub async fn until_metric(&self, series: &str, wanted: f64) {
        let began = Instant::now();
        while self.find_metric(series).await != Some(wanted) {
            assert!(began.elapsed() < PATIENCE, "{series} is {:?}", self.find_metric(series).await);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    async fn find_metric(&self, series: &str) -> Option<f64> {
        let (metrics, prefix) =
            (self.get("/metrics").await.text().await.unwrap(), format!("antiphon_{series} "));
        metrics.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    /// Only on Linux.
    pub async fn resident_megabytes(&self) -> Option<u64> {
        let metrics = self.get("/metrics").await.text().await.unwrap();
        let bytes = metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes "));
        bytes.map(|bytes| bytes.parse::<u64>().unwrap() / 1_000_000)
    }

    /// Only on Linux.
    pub fn open_files(&self) -> Option<usize> {
        Some(std::fs::read_dir(format!("/proc/{}/fd", self.latest.as_ref()?.process.id())).ok()?.count())
    }

    pub fn terminate(&self) {
        self.latest.as_ref().unwrap().process.terminate();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.latest.as_mut().unwrap().process.exit_code()
    }

    /// The rest of the log, once the server has ended by itself.
    pub fn last_words(&self) -> String {
        let process = &self.latest.as_ref().unwrap().process;
        std::iter::from_fn(|| process.log_line()).map(|line| line + "\n").collect()
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}{path}", self.address))
    }

    pub async fn chat(&self, request: &Value) -> Response {
        self.post("/v1/chat/completions").json(request).send().await.unwrap()
    }

    pub async fn speech(&self, request: &Value) -> Response {
        self.post("/v1/audio/speech").json(request).send().await.unwrap()
    }

    pub async fn transcription(&self, form: Form) -> Response {
        self.post("/v1/audio/transcriptions").multipart(form).send().await.unwrap()
    }

    /// `sentence` as the wire's audio, the same every time.
    pub async fn say(&self, sentence: &str) -> Vec<u8> {
        self.say_with(sentence, json!({"seed": 1})).await
    }

    pub async fn say_with(&self, sentence: &str, mut request: Value) -> Vec<u8> {
        (request["input"], request["response_format"]) = (sentence.into(), "pcm".into());
        self.speech(&request).await.error_for_status().unwrap().bytes().await.unwrap().into()
    }

    /// The transcript of the wire's audio.
    pub async fn hear(&self, pcm: &[u8]) -> String {
        self.hear_file(wav(pcm)).await
    }

    pub async fn hear_file(&self, file: Vec<u8>) -> String {
        text(&json_of(self.transcription(upload(file)).await).await["text"]).to_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let failing = std::thread::panicking();
        if let Some(running) = self.latest.take_if(|running| failing || !running.usual) {
            eprint!("{}", running.process.unread_log());
        }
    }
}

/// A form whose file gives no hint of its format but its bytes.
pub fn upload(file: Vec<u8>) -> Form {
    Form::new().text("model", "whisper-1").part("file", Part::bytes(file).file_name("upload"))
}

/// The body of a response that must be a success.
pub async fn json_of(response: Response) -> Value {
    let (status, body) = (response.status(), response.text().await.unwrap());
    assert_eq!(status, 200, "{body}");
    body.parse().unwrap()
}

/// The chunks of a streamed chat.
pub async fn chunks_of(response: Response) -> Vec<Value> {
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let body = response.text().await.unwrap();
    let events = body.strip_suffix("data: [DONE]\n\n").expect("an end").split_terminator("\n\n");
    events.map(|event| event.strip_prefix("data: ").unwrap().parse().unwrap()).collect()
}

/// Checks that `response` is an error in OpenAI's shape whose `param` or message has `culprit`.
pub async fn assert_refused(response: Response, status: u16, code: &str, culprit: &str) {
    assert_eq!(response.status(), status, "{culprit}");
    assert_eq!(response.headers()["content-type"], "application/json");
    assert!(response.headers().contains_key("x-request-id"));
    let error = response.json::<Value>().await.unwrap()["error"].take();
    assert_eq!((text(&error["type"]), text(&error["code"])), ("invalid_request_error", code), "{error}");
    assert!(error.get("param").is_some(), "{error}");
    assert!(text(&error["message"]).contains(culprit) || error["param"] == culprit, "{culprit}: {error}");
}
