use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use antiphon_actors::talker::VoiceContext;
use futures_util::future::join_all;
use tempfile::{TempDir, tempdir};

use super::*;

const NARRATOR: &str = "voice_0661a3c0a1b2c3d4e5f60718";
const DESK: &str = "voice_0661a3c0f1b2c3d4e5f60719";
const CONSENT: &str = "cons_0661a3c001b2c3d4e5f60717";

/// Its embedding is its own number and the sample's length.
#[derive(Default)]
struct Model {
    number: f32,
    encodings: AtomicUsize,
}

impl VoiceCloner for Model {
    fn sample_rate(&self) -> u32 {
        8000
    }

    fn clone_voice(&self, samples: &[f32], transcript: Option<&str>) -> Result<ClonedVoice, Failure> {
        assert_ne!(transcript, Some("crash"));
        self.encodings.fetch_add(1, SeqCst);
        let context = transcript.map(|text| VoiceContext { transcript: text.into(), codes: vec![vec![7]] });
        Ok(ClonedVoice { embedding: vec![self.number, samples.len() as f32], context })
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

fn released() -> TempDir {
    let folder = tempdir().unwrap();
    copy(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/voices-v1")), folder.path());
    folder
}

fn open(folder: &TempDir) -> Store {
    Store::open(folder.path(), 4).unwrap()
}

/// The model's count starts after its warm-up.
async fn start(folder: &TempDir, number: f32) -> (Cloning, Arc<Model>) {
    let model = Arc::new(Model { number, ..Model::default() });
    let cloning = Cloning::start(open(folder), Arc::clone(&model) as _, 1).await.unwrap();
    model.encodings.store(0, SeqCst);
    (cloning, model)
}

fn add(store: &Store, name: &str, consent: &str) -> Result<String, CloningError> {
    let record = VoiceRecord {
        name: name.into(),
        created_at: 1,
        consent: consent.into(),
        transcript: None,
        description: None,
        media_type: "audio/wav".into(),
        sample_bytes: 3,
    };
    store.add_voice(record, b"abc").map(|voice| voice.id.clone())
}

fn add_consent(store: &Store) -> Result<String, CloningError> {
    let record = ConsentRecord { name: "a".into(), created_at: 1, language: "en".into() };
    store.add_consent(record, b"abc").map(|consent| consent.id)
}

fn ids(store: &Store) -> Vec<String> {
    store.voices().unwrap().iter().map(|voice| voice.id.clone()).collect()
}

fn files_in(folder: &TempDir, part: &str) -> usize {
    fs::read_dir(folder.path().join(part)).unwrap().count()
}

#[test]
fn a_folder_of_version_1_opens() {
    let folder = released();
    let store = open(&folder);
    assert_eq!(ids(&store), [DESK, NARRATOR]);
    let voice = store.voice(" narrator").unwrap().unwrap();
    assert_eq!((&*voice.id, &*voice.record.consent), (NARRATOR, CONSENT));
    assert_eq!(store.sample(&voice).unwrap().len(), voice.record.sample_bytes);
    let context = VoiceContext {
        transcript: "What is the capital of France?".into(),
        codes: vec![vec![1, 2], vec![3, 4]],
    };
    let expected = ClonedVoice { embedding: vec![0.5, -1.25], context: Some(context) };
    assert_eq!(store.encoding(&voice, "0123456789abcdef"), Some(expected));
    assert_eq!(store.consent(CONSENT).unwrap().record.language, "en-US");
}

#[test]
fn a_folder_of_another_version_is_refused_by_name_and_left_alone() {
    for (format, cause) in [(r#"{"version": 2, "more": 1}"#, "version 2"), ("", "format.json is damaged")] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("format.json"), format).unwrap();
        let error = Store::open(folder.path(), 1).err().unwrap().to_string();
        assert!(error.contains(cause) && files_in(&folder, "") == 1, "{error}");
    }
}

#[test]
fn servers_that_share_a_folder_see_each_others_changes_at_once() {
    let folder = tempdir().unwrap();
    let (one, other) = (open(&folder), open(&folder));
    assert_eq!(other.voice("../Ann").unwrap(), None);
    let id = add(&one, "../Ann", "a note").unwrap();
    assert_eq!([other.voice("../ANN").unwrap().unwrap().id.clone()], ids(&one)[..]);
    assert_eq!(other.delete_voice("../ann").unwrap(), Some(id.clone()));
    assert_eq!((one.voice(&id).unwrap(), one.delete_voice(&id).unwrap()), (None, None));

    let added = std::thread::scope(|scope| {
        [&one, &other]
            .map(|store| scope.spawn(|| add(store, "bob", "a note")))
            .map(|thread| thread.join().unwrap())
    });
    assert!(added.iter().all(Result::is_ok) && one.voice("bob").unwrap().is_some());
    assert_eq!(one.voice("bob").unwrap(), other.voice("bob").unwrap());
}

#[test]
fn a_crash_in_mid_write_leaves_no_entry_and_is_swept_up() {
    let folder = released();
    let staging = folder.path().join("staging");
    for name in ["writing_old", "writing_young", "deleting_young"] {
        copy(&folder.path().join("voices").join(DESK), &staging.join(name));
    }
    let long_ago = SystemTime::now() - Duration::from_secs(7200);
    File::open(staging.join("writing_old")).unwrap().set_modified(long_ago).unwrap();
    assert_eq!(ids(&open(&folder)), [DESK, NARRATOR]);
    assert!(files_in(&folder, "staging") == 1 && staging.join("writing_young").exists());
}

#[test]
fn a_damaged_entry_costs_only_itself_and_can_be_deleted() {
    let folder = released();
    fs::write(folder.path().join("voices").join(DESK).join("voice.json"), "{\"name\": ").unwrap();
    fs::remove_file(folder.path().join("consents").join(CONSENT).join("consent.json")).unwrap();
    fs::write(folder.path().join("voices/.DS_Store"), "").unwrap();
    let store = open(&folder);
    assert_eq!(ids(&store), [NARRATOR]);
    assert_eq!(store.consents(None, 9).unwrap(), []);
    assert!(store.delete_voice(DESK).unwrap().is_some() && store.delete_consent(CONSENT).unwrap());
    assert_eq!(
        [files_in(&folder, "voices"), files_in(&folder, "consents"), files_in(&folder, "staging")],
        [1, 0, 0]
    );
}

#[test]
fn a_name_means_its_newest_voice_and_only_one_with_a_consent_record_outlives_that() {
    let folder = released();
    let store = open(&folder);
    let (desk, narrator) =
        (add(&store, "Desk", "a note").unwrap(), add(&store, "narrator", CONSENT).unwrap());
    assert_eq!(ids(&store), [&narrator, &desk, NARRATOR]);
    assert_eq!(store.voice("Narrator").unwrap().unwrap().id, narrator);
    assert_eq!(store.delete_voice("Narrator").unwrap(), Some(narrator));
    assert_eq!(ids(&store), [desk]);
}

#[test]
fn a_voice_does_not_outlast_its_consent() {
    let folder = released();
    let store = open(&folder);
    assert!(!store.delete_consent("signed form 12").unwrap());
    assert!(store.delete_consent(CONSENT).unwrap() && !store.delete_consent(CONSENT).unwrap());
    assert_eq!((ids(&store), files_in(&folder, "voices")), (vec![DESK.to_owned()], 1));
    for consent in [CONSENT, "cons_1234", "cons_../../voices"] {
        assert!(matches!(add(&store, "a", consent), Err(CloningError::NoConsent(_))), "{consent}");
    }

    let folder = released();
    fs::remove_dir_all(folder.path().join("consents").join(CONSENT)).unwrap();
    assert_eq!(ids(&open(&folder)), [DESK]);
}

#[test]
fn consents_are_paged_past_one_that_was_deleted_and_both_kinds_have_a_limit() {
    let folder = tempdir().unwrap();
    let store = open(&folder);
    let consents = [(); 4].map(|()| add_consent(&store).unwrap());
    assert!(matches!(add_consent(&store), Err(CloningError::Full { limit: 4, .. })));
    store.delete_consent(&consents[2]).unwrap();
    let page = store.consents(Some(&consents[2]), 1).unwrap();
    assert_eq!(page, [store.consent(&consents[1]).unwrap()]);

    for name in ["a", "b", "c", "d", "a"] {
        add(&store, name, "a note").unwrap();
    }
    assert!(matches!(add(&store, "e", "a note"), Err(CloningError::Full { limit: 4, .. })));
}

#[tokio::test]
async fn a_voice_that_the_settings_name_cannot_be_replaced_or_deleted() {
    let folder = released();
    let (cloning, _) = start(&folder, 1.0).await;
    cloning.pin(NARRATOR).await.unwrap().unwrap();
    let store = &cloning.store;
    let refusals = [
        store.delete_voice("narrator").err(),
        store.delete_consent(CONSENT).err(),
        add(store, "Narrator", "a").err(),
    ];
    assert!(refusals.iter().all(|refusal| matches!(refusal, Some(CloningError::Pinned(_)))));
    assert_eq!(ids(store), [DESK, NARRATOR]);
}

#[tokio::test]
async fn each_model_encodes_a_voice_once_and_again_only_if_that_is_damaged() {
    let folder = released();
    let entry = folder.path().join("voices").join(NARRATOR);
    for (number, is_damaged, encodings) in [(1.0, false, 1), (2.0, false, 1), (1.0, false, 0), (2.0, true, 1)]
    {
        let (cloning, model) = start(&folder, number).await;
        if is_damaged {
            fs::write(entry.join(format!("encoding-{}.json", cloning.encoder.fingerprint)), "{").unwrap();
        }
        for voice in join_all([NARRATOR, "narrator"].map(|name| cloning.find(name, None))).await {
            let voice = voice.unwrap().unwrap();
            assert_eq!(voice.embedding[0], number);
            assert_eq!(voice.context.as_ref().unwrap().transcript, "What is the capital of France?");
        }
        assert_eq!(model.encodings.load(SeqCst), encodings, "model {number}");
    }
}

#[tokio::test]
async fn a_damaged_sample_or_a_crash_of_the_model_fails_only_its_request() {
    let folder = released();
    fs::write(folder.path().join("voices").join(DESK).join("sample"), "noise").unwrap();
    let (cloning, _) = start(&folder, 1.0).await;
    assert!(matches!(cloning.find("desk", None).await, Err(CloningError::Sample(_))));
    assert!(matches!(cloning.find("narrator", Some("crash".into())).await, Err(CloningError::Model(_))));
    let retold = cloning.find("narrator", Some("Other words.".into())).await.unwrap().unwrap();
    assert_eq!(retold.context.as_ref().unwrap().transcript, "Other words.");
}
