//! The cloning routes, and cloned voices in speech, chat and calls, on the small Base checkpoint.

use std::io::Cursor;
use std::process::Command;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, Response};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir, tempdir};

use super::speaking::assert_answered_in_a_call;
use super::{Device, expected, serve_stages, small, start_exact};
use crate::harness::{
    Call, Neighbour, QUESTION, QUESTION_FILE, Server, assert_fails_naming, assert_refused, config_file,
    json_of, samples_of, silence, text, wav, wav_at,
};
use crate::omni::assert_sounds_like;

const VOICES: &str = "/v1/audio/voices";
const CONSENTS: &str = "/v1/audio/voice_consents";

/// The models and the folder of voices, which outlast each server.
struct Site {
    talker: TempDir,
    thinker: Option<TempDir>,
    folder: TempDir,
    config: NamedTempFile,
}

impl Site {
    fn new() -> Self {
        Self { talker: small("tts_base"), thinker: None, folder: tempdir().unwrap(), config: config_file("") }
    }

    /// `settings` start within `[talker]`.
    fn command(&mut self, settings: &str) -> Command {
        self.config = config_file(&format!(
            "precision = \"f32\"\nmax_batch = 1\nturns.model = \"none\"\n[talker]\n{settings}"
        ));
        let mut command =
            serve_stages([None, self.thinker.as_ref().map(TempDir::path), Some(self.talker.path())]);
        command.arg("--config").arg(self.config.path()).arg("--cloned-voices").arg(self.folder.path());
        command
    }
}

/// The question's samples, which are at 16 kHz.
fn question() -> Vec<u8> {
    let samples = hound::WavReader::open(QUESTION_FILE).unwrap().into_samples::<i16>();
    samples.flat_map(|sample| sample.unwrap().to_le_bytes()).collect()
}

/// Another rate makes another voice of it.
fn sample(rate: u32) -> Vec<u8> {
    wav_at(rate, &question())
}

fn data_url(file: &[u8]) -> String {
    format!("data:audio/wav;base64,{}", STANDARD.encode(file))
}

fn form(file: (&'static str, Vec<u8>), texts: &[(&'static str, &str)]) -> Form {
    let part = Part::bytes(file.1).file_name("upload").mime_str("audio/wav").unwrap();
    texts
        .iter()
        .fold(Form::new().part(file.0, part), |form, &(name, value)| form.text(name, value.to_owned()))
}

/// Later `texts` take the place of earlier ones.
async fn upload(server: &Server, file: Vec<u8>, texts: &[(&'static str, &str)]) -> Response {
    let texts = [&[("name", "ann"), ("consent", "a signed form")], texts].concat();
    server.post(VOICES).multipart(form(("audio_sample", file), &texts)).send().await.unwrap()
}

async fn consent(server: &Server) -> String {
    let form = form(("recording", sample(16_000)), &[("name", "Ann's"), ("language", "en-US")]);
    text(&json_of(server.post(CONSENTS).multipart(form).send().await.unwrap()).await["id"]).to_owned()
}

async fn delete(server: &Server, path: &str, name: &str) -> Response {
    server.request(Method::DELETE, &format!("{path}/{name}")).send().await.unwrap()
}

async fn say(server: &Server, mut request: Value) -> Vec<u8> {
    request["seed"] = 1.into();
    server.say_with("a", request).await
}

/// The reference's sample for `voice`, in floats so that nothing is rounded.
fn reference_sample(voice: &Value, len: usize) -> Vec<u8> {
    let format = hound::SampleFormat::Float;
    let spec =
        hound::WavSpec { channels: 1, sample_rate: 24_000, bits_per_sample: 32, sample_format: format };
    let mut file = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut file, spec).unwrap();
    let (step, gain) = (voice["step"].as_u64().unwrap() as usize, voice["gain"].as_f64().unwrap() as f32);
    for &value in samples_of(&question()).iter().cycle().step_by(step).take(len) {
        writer.write_sample(f32::from(value) / 32_768.0 * gain).unwrap();
    }
    writer.finalize().unwrap();
    file.into_inner()
}

#[tokio::test]
async fn stored_and_inline_voices_say_what_the_reference_says() {
    let (mut site, said) = (Site::new(), expected("tts_base"));
    let server = Server::start(&mut site.command("greedy = true")).await;
    let assert_says = async |speech: &Value, mut request: Value| {
        (request["temperature"], request["language"]) = (0.into(), speech["language"].clone());
        let sound = server.say_with(text(&speech["input"]), request).await;
        assert_sounds_like(&sound, &speech["waveform"], &speech["input"]);
    };
    let (by_embedding, in_context) = (&said["voices"][0], &said["voices"][1]);
    assert_says(&by_embedding["whole"], json!({"speaker_embedding": by_embedding["embedding"]})).await;

    let file = reference_sample(in_context, said["sample_length"].as_u64().unwrap() as usize);
    let transcript = text(&in_context["transcript"]);
    // As an editor would have saved it.
    let saved = format!("\u{feff}{transcript}\r\n");
    let made = json_of(upload(&server, file.clone(), &[("ref_text", &saved)]).await).await;
    json_of(upload(&server, file.clone(), &[("name", "bare")]).await).await;
    for request in [
        json!({"voice": "Ann"}),
        json!({"voice": {"id": made["id"]}}),
        json!({"voice": "bare", "ref_text": transcript}),
        json!({"voice": "unheard of", "ref_audio": data_url(&file), "ref_text": transcript, "task_type": "Base"}),
    ] {
        assert_says(&in_context["whole"], request).await;
    }
    let bare = say(&server, json!({"voice": "bare"})).await;
    assert!(
        bare != say(&server, json!({"voice": made["id"]})).await && bare != say(&server, json!({})).await
    );
    assert!(bare == say(&server, json!({"voice": "ann", "x_vector_only_mode": true})).await);
    assert!(bare == say(&server, json!({"ref_audio": data_url(&file)})).await);
}

#[tokio::test]
async fn voices_and_consents_outlast_a_killed_server_and_are_shared_by_its_replicas() {
    let mut site = Site::new();
    let server = Server::start(&mut site.command("")).await;
    let (first, second) = (consent(&server).await, consent(&server).await);
    let texts = [("consent", &*first), ("ref_text", QUESTION), ("speaker_description", "warm")];
    let made = json_of(upload(&server, sample(16_000), &texts).await).await;
    let listed = json!({
        "id": made["id"], "name": "ann", "consent": first, "created_at": made["created_at"], "mime_type": "audio/wav",
        "file_size": sample(16_000).len(), "ref_text": QUESTION, "speaker_description": "warm",
    });
    let whole = json!({
        "id": made["id"], "object": "audio.voice", "name": "ann", "created_at": made["created_at"],
        "type": "audio_sample", "success": true, "voice": listed,
    });
    assert_eq!(made, whole);
    let renaming = server.post(&format!("{CONSENTS}/{first}")).json(&json!({"name": "Renamed"}));
    let renamed = json_of(renaming.send().await.unwrap()).await;
    let sound = say(&server, json!({"voice": "ann"})).await;
    drop(server);

    let server = Server::start(&mut site.command("")).await;
    assert!(say(&server, json!({"voice": "ann"})).await == sound);
    let entry = site.folder.path().join("voices").join(text(&made["id"]));
    assert_eq!(std::fs::read_dir(&entry).unwrap().count(), 3, "the same model needs no second encoding");
    let list = json_of(server.get(VOICES).await).await;
    assert_eq!((&list["voices"], &list["uploaded_voices"]), (&json!(["default", "ann"]), &json!([listed])));
    let page = json_of(server.get(&format!("{CONSENTS}?limit=1")).await).await;
    assert_eq!((text(&page["last_id"]), &page["has_more"]), (&*second, &json!(true)));
    let page = json_of(server.get(&format!("{CONSENTS}?limit=1&after={second}")).await).await;
    assert_eq!((&page["data"], &page["has_more"]), (&json!([renamed]), &json!(false)));
    assert_eq!(json_of(server.get(&format!("{CONSENTS}/{first}")).await).await["name"], "Renamed");

    let replica = Neighbour::start(&mut site.command("")).await;
    let http = Client::builder().no_proxy().build().unwrap();
    let withdrawn =
        json_of(http.delete(format!("{}{CONSENTS}/{first}", replica.url)).send().await.unwrap()).await;
    assert_eq!(withdrawn, json!({"id": first, "object": "audio.voice_consent", "deleted": true}));
    assert!(!entry.exists());
    assert_refused(
        server.speech(&json!({"input": "a", "voice": "ann"})).await,
        400,
        "invalid_value",
        "no voice",
    )
    .await;
    assert_refused(server.get(&format!("{CONSENTS}/{first}")).await, 404, "consent_not_found", &first).await;
    assert_refused(delete(&server, VOICES, "ann").await, 404, "voice_not_found", "ann").await;
}

#[tokio::test]
async fn a_call_and_a_chat_speak_by_the_embedding_and_a_call_keeps_a_deleted_voice() {
    let mut site = Site { thinker: Some(small("vl")), ..Site::new() };
    let server = Server::start(&mut site.command("")).await;
    let made = json_of(upload(&server, sample(16_000), &[("ref_text", QUESTION)]).await).await;
    json_of(upload(&server, sample(16_000), &[("name", "Zoë / bare")]).await).await;
    json_of(upload(&server, sample(14_000), &[("name", "bob")]).await).await;

    let chat = async |voice: Value| {
        let request = json!({
            "messages": [{"role": "user", "content": "a"}], "max_tokens": 2, "temperature": 0,
            "modalities": ["text", "audio"], "audio": {"voice": voice, "format": "pcm16"},
        });
        text(&json_of(server.chat(&request).await).await["choices"][0]["message"]["audio"]["data"]).to_owned()
    };
    let ann = chat(json!({"id": made["id"]})).await;
    assert!(ann == chat("zoë / bare".into()).await && ann != chat("bob".into()).await);

    let mut call = Call::dial(&server, "?voice=ann", &[]).await.unwrap();
    call.update(json!({"temperature": 0, "max_output_tokens": 2})).await;
    call.write("a").await;
    let reply = async |call: &mut Call, voice: Value| {
        call.respond(json!({"conversation": "none", "audio": {"output": {"voice": voice}}})).await.audio()
    };
    let ann = reply(&mut call, Value::Null).await;
    assert!(ann == reply(&mut call, "Zoë / bare".into()).await);
    assert!(ann != reply(&mut call, "bob".into()).await);
    call.update(json!({"audio": {"output": {"voice": {"id": made["id"]}}}})).await;

    let deleted = json_of(delete(&server, VOICES, "ann").await).await;
    assert_eq!((&deleted["id"], text(&deleted["object"])), (&made["id"], "audio.voice.deleted"));
    json_of(delete(&server, VOICES, "Zoë %2F bare").await).await;
    call.update(json!({"max_output_tokens": 2})).await;
    assert!(ann == reply(&mut call, Value::Null).await);
    let mut later = Call::open(&server, json!({})).await;
    later.send(json!({"type": "session.update", "session": {"audio": {"output": {"voice": "ann"}}}})).await;
    assert_eq!(later.expect("error").await["error"]["param"], "audio.output.voice");
}

#[tokio::test]
async fn a_call_in_context_says_what_the_reference_says_with_and_without_cached_rows() {
    let ([vl, base], [seen, said]) = (["vl", "tts_base"].map(small), ["vl", "tts_base"].map(expected));
    let (folder, voice) = (tempdir().unwrap(), &said["voices"][1]);
    let settings =
        format!("greedy = true\n[cloning]\nreplies_in_context = true\nfolder = {:?}", folder.path());
    let server = start_exact([None, Some(&vl), Some(&base)], Device::Cpu, 1, &settings).await;
    let file = reference_sample(voice, said["sample_length"].as_u64().unwrap() as usize);
    json_of(upload(&server, file, &[("ref_text", text(&voice["transcript"]))]).await).await;
    let mut speech = voice["streamed"].clone();
    speech["voice"] = "ann".into();
    let case = seen["cases"].as_array().unwrap().iter().find(|case| case["text"] == speech["input"]).unwrap();
    for _ in 0..2 {
        assert_answered_in_a_call(&server, case, &speech).await;
    }
}

#[tokio::test]
async fn a_wrong_sample_or_field_is_refused_by_name_and_nothing_is_kept() {
    let mut site = Site::new();
    let server = Server::start(&mut site.command("")).await;
    let files = [
        (wav(&silence(3.0)), 400, "audio_silent", "silent"),
        (wav_at(16_000, &question()[..24_000]), 400, "audio_too_short", "needs 1 s"),
        (wav_at(16_000, &question().repeat(17)), 400, "audio_too_long", "30 s"),
        (vec![0; (10 << 20) + 1], 413, "too_large", "10485760"),
        (b"words".to_vec(), 400, "invalid_audio", "format"),
    ];
    for (file, status, code, culprit) in files {
        let inline = server.speech(&json!({"input": "a", "ref_audio": data_url(&file)})).await;
        assert_refused(inline, status, code, culprit).await;
        assert_refused(upload(&server, file, &[]).await, status, code, culprit).await;
    }
    let (long, unknown) = ("a".repeat(1501), format!("cons_{}", "0".repeat(24)));
    let fields = [
        ("name", "Alloy", "invalid_value", "built-in"),
        ("name", " ", "missing_required_parameter", "name"),
        ("name", "a\u{7}", "invalid_value", "control characters"),
        ("consent", "", "missing_required_parameter", "consent"),
        ("consent", &unknown, "invalid_value", "no consent"),
        ("ref_text", &long, "invalid_value", "1500"),
        ("type", "prompt", "unsupported_value", "prompt"),
    ];
    for (field, value, code, culprit) in fields {
        assert_refused(upload(&server, sample(16_000), &[(field, value)]).await, 400, code, culprit).await;
    }
    let url = data_url(&sample(16_000));
    let requests = [
        (json!({"ref_audio": format!("http://{}/healthz", server.address)}), "unsupported_value", "data URL"),
        (json!({"ref_audio": "data:audio/wav;base64,?"}), "invalid_audio", "base64"),
        (json!({"ref_audio": url, "task_type": "CustomVoice"}), "invalid_value", "needs Base"),
        (json!({"ref_audio": url, "speaker_embedding": [1]}), "invalid_value", "not both"),
        (json!({"speaker_embedding": [1]}), "invalid_value", "finite numbers"),
        (json!({"task_type": "Base"}), "missing_required_parameter", "ref_audio"),
        (json!({"task_type": "VoiceDesign"}), "unsupported_value", "VoiceDesign"),
    ];
    for (mut request, code, culprit) in requests {
        request["input"] = "a".into();
        assert_refused(server.speech(&request).await, 400, code, culprit).await;
    }
    let silent = form(("recording", wav(&silence(2.0))), &[("name", "a"), ("language", "en")]);
    let silent = server.post(CONSENTS).multipart(silent).send().await.unwrap();
    assert_refused(silent, 400, "audio_silent", "recording").await;
    assert_refused(server.get(&format!("{CONSENTS}?limit=101")).await, 400, "invalid_value", "1 to 100")
        .await;
    assert_refused(delete(&server, VOICES, "alloy").await, 400, "invalid_value", "built-in").await;
    for part in ["voices", "consents", "staging"] {
        assert_eq!(std::fs::read_dir(site.folder.path().join(part)).unwrap().count(), 0, "{part}");
    }
}

#[tokio::test]
async fn the_operator_can_make_a_clone_the_default_and_insist_on_consent_records() {
    let mut site = Site::new();
    let server = Server::start(&mut site.command("[cloning]\nrequire_consent = true")).await;
    assert_refused(upload(&server, sample(16_000), &[]).await, 400, "invalid_value", "require_consent").await;
    let inline = server.speech(&json!({"input": "a", "ref_audio": data_url(&sample(16_000))})).await;
    assert_refused(inline, 400, "unsupported_value", "require_consent").await;
    let id = consent(&server).await;
    json_of(upload(&server, sample(16_000), &[("consent", &id)]).await).await;
    let sound = say(&server, json!({"voice": "ann"})).await;
    drop(server);

    let server = Server::start(&mut site.command("default_voice = \"ann\"")).await;
    for voice in [Value::Null, "marin".into(), "default".into()] {
        assert!(say(&server, json!({"voice": voice})).await == sound, "{voice}");
    }
    assert_refused(delete(&server, VOICES, "ann").await, 403, "voice_in_use", "settings").await;
    assert_refused(delete(&server, CONSENTS, &id).await, 403, "voice_in_use", "settings").await;
}

#[tokio::test]
async fn a_client_secret_cannot_clone() {
    let mut site = Site::new();
    let server = Server::start(site.command("").env("ANTIPHON_API_KEYS", "key")).await;
    let minted =
        json_of(server.post("/v1/realtime/client_secrets").bearer_auth("key").send().await.unwrap()).await;
    let (voice, consent) = (format!("{VOICES}/ann"), format!("{CONSENTS}/cons_1"));
    let routes = [
        (Method::POST, [VOICES, CONSENTS, &consent, "/v1/audio/speech"].to_vec()),
        (Method::GET, [VOICES, CONSENTS, &consent].to_vec()),
        (Method::DELETE, [&*voice, &consent].to_vec()),
    ];
    for (method, paths) in routes {
        for path in paths {
            let request = server.request(method.clone(), path).bearer_auth(text(&minted["value"]));
            assert_refused(request.send().await.unwrap(), 401, "invalid_api_key", "client secret").await;
        }
    }
}

#[test]
fn a_talker_that_cannot_clone_or_a_newer_folder_stops_start_up() {
    let mut site = Site { talker: small("tts"), ..Site::new() };
    assert_fails_naming(&mut site.command(""), "cannot clone");
    std::fs::write(site.folder.path().join("format.json"), r#"{"version": 2}"#).unwrap();
    assert_fails_naming(&mut site.command(""), "version 2");
}
