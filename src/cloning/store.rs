//! The records of voices and consents, and the rules between them. Every method blocks on the disk.
//!
//! Each answer comes from the folder as it is now, so servers that share it agree at once. An entry that cannot be
//! read is skipped with a warning, and can still be deleted by its id.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use antiphon_actors::talker::{ClonedVoice, VoiceContext};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::CloningError;
use super::folder::{CONSENTS, Folder, Kind, VOICES};

const VOICE_FILE: &str = "voice.json";
const SAMPLE_FILE: &str = "sample";
const CONSENT_FILE: &str = "consent.json";
const RECORDING_FILE: &str = "recording";

/// A record with its id, which is the name of its entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored<T> {
    pub id: String,
    pub record: T,
}

/// It never changes once it is written.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct VoiceRecord {
    pub name: String,
    /// In Unix seconds.
    pub created_at: i64,
    /// A consent record's id, or the uploader's own note.
    pub consent: String,
    pub transcript: Option<String>,
    pub description: Option<String>,
    /// Of the sample, as the uploader declared it.
    pub media_type: String,
    pub sample_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ConsentRecord {
    pub name: String,
    pub created_at: i64,
    pub language: String,
}

/// What one model made of a sample. It can always be made again.
#[derive(Deserialize, Serialize)]
struct Encoding {
    embedding: Vec<f32>,
    codes: Option<Vec<Vec<u32>>>,
}

pub type StoredVoice = Arc<Stored<VoiceRecord>>;

impl VoiceRecord {
    pub fn rests_on_a_record(&self) -> bool {
        self.consent.starts_with(CONSENTS.id_prefix)
    }
}

pub struct Store {
    folder: Folder,
    /// The most voices, and the most consents.
    capacity: usize,
    /// The voices read so far, by id, so that finding one by name costs only a listing.
    known: Mutex<HashMap<String, StoredVoice>>,
    /// The damaged entries that have been warned of.
    reported: Mutex<HashSet<String>>,
    /// The voices that this server's settings name. It is held during changes, which keeps the count exact.
    pinned: Mutex<Vec<StoredVoice>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    pub fn open(path: &Path, capacity: usize) -> anyhow::Result<Self> {
        let (known, reported, pinned) = Default::default();
        Ok(Self { folder: Folder::open(path)?, capacity, known, reported, pinned })
    }

    /// Those that may be used, newest first.
    pub fn voices(&self) -> io::Result<Vec<StoredVoice>> {
        self.usable(self.readable_voices()?)
    }

    /// By id, or else the newest with that name in any case.
    pub fn voice(&self, name: &str) -> io::Result<Option<StoredVoice>> {
        Ok(self.usable(self.called(name)?)?.into_iter().next())
    }

    /// Keeps a voice from being replaced or deleted through this server.
    pub fn pin(&self, voice: StoredVoice) {
        lock(&self.pinned).push(voice);
    }

    /// The new voice takes over its name. An older one stays if it rests on a consent record, since OpenAI's clients
    /// hold its id and may repeat a name. Any other is replaced, as vllm-omni's clients expect.
    pub fn add_voice(&self, record: VoiceRecord, sample: &[u8]) -> Result<StoredVoice, CloningError> {
        let pinned = lock(&self.pinned);
        let replaced = self.admit_voice(&record, &pinned)?;
        let json = serde_json::to_vec_pretty(&record).map_err(io::Error::from)?;
        let id = self.folder.add(VOICES, [(VOICE_FILE, &json), (SAMPLE_FILE, sample)])?;
        // Another server may have deleted the consent meanwhile.
        if !self.has_consent(&record)? {
            self.folder.remove(VOICES, &id)?;
            return Err(CloningError::NoConsent(record.consent));
        }
        self.remove_all(&replaced)?;
        Ok(Arc::new(Stored { id, record }))
    }

    /// Refuses now what [`add_voice`](Self::add_voice) would, which spares the encoding.
    pub fn check_voice(&self, record: &VoiceRecord) -> Result<(), CloningError> {
        self.admit_voice(record, &lock(&self.pinned)).map(drop)
    }

    /// Deletes the voice with this id, or every one with this name. Returns the id of the newest.
    pub fn delete_voice(&self, name: &str) -> Result<Option<String>, CloningError> {
        let (pinned, voices) = (lock(&self.pinned), self.called(name)?);
        refuse_pinned(&voices, &pinned)?;
        if VOICES.is_id(name) {
            return Ok(self.folder.remove(VOICES, name)?.then(|| name.to_owned()));
        }
        self.remove_all(&voices)?;
        Ok(voices.first().map(|voice| voice.id.clone()))
    }

    pub fn sample(&self, voice: &StoredVoice) -> io::Result<Vec<u8>> {
        self.folder.read(VOICES, &voice.id, SAMPLE_FILE)
    }

    /// Absent if `model` has yet to encode the voice, or if the file is damaged.
    pub fn encoding(&self, voice: &StoredVoice, model: &str) -> Option<ClonedVoice> {
        let Encoding { embedding, codes } = self.parse(VOICES, &voice.id, &encoding_file(model)).ok()?;
        let context = voice.record.transcript.clone().zip(codes);
        Some(ClonedVoice {
            embedding,
            context: context.map(|(transcript, codes)| VoiceContext { transcript, codes }),
        })
    }

    /// A failure costs only another encoding.
    pub fn keep_encoding(&self, voice: &StoredVoice, model: &str, cloned: &ClonedVoice) {
        let codes = cloned.context.as_ref().map(|context| context.codes.clone());
        let json = serde_json::to_vec(&Encoding { embedding: cloned.embedding.clone(), codes });
        let write = |json: Vec<u8>| self.folder.write(VOICES, &voice.id, &encoding_file(model), &json);
        if let Err(error) = json.map_err(io::Error::from).and_then(write) {
            tracing::warn!("cannot keep the encoding of {}: {error}", voice.id);
        }
    }

    /// Up to `count` of those older than the id `after`, newest first.
    pub fn consents(&self, after: Option<&str>, count: usize) -> io::Result<Vec<Stored<ConsentRecord>>> {
        let older =
            self.folder.ids(CONSENTS)?.into_iter().filter(|id| after.is_none_or(|after| &**id < after));
        Ok(older.filter_map(|id| self.consent(&id)).take(count).collect())
    }

    pub fn consent(&self, id: &str) -> Option<Stored<ConsentRecord>> {
        self.record(CONSENTS, id, CONSENT_FILE).ok().flatten()
    }

    pub fn add_consent(
        &self,
        record: ConsentRecord,
        recording: &[u8],
    ) -> Result<Stored<ConsentRecord>, CloningError> {
        let _one_change_at_a_time = lock(&self.pinned);
        if self.folder.ids(CONSENTS)?.len() >= self.capacity {
            return Err(CloningError::Full { what: "consents", limit: self.capacity });
        }
        let json = serde_json::to_vec_pretty(&record).map_err(io::Error::from)?;
        let id = self.folder.add(CONSENTS, [(CONSENT_FILE, &json), (RECORDING_FILE, recording)])?;
        Ok(Stored { id, record })
    }

    pub fn rename_consent(&self, id: &str, name: String) -> io::Result<Option<Stored<ConsentRecord>>> {
        let Some(mut consent) = self.consent(id) else { return Ok(None) };
        consent.record.name = name;
        match self.folder.write(CONSENTS, id, CONSENT_FILE, &serde_json::to_vec_pretty(&consent.record)?) {
            Err(_) if !self.folder.has(CONSENTS, id)? => Ok(None),
            written => written.map(|()| Some(consent)),
        }
    }

    /// Deletes the voices that rest on it too. Returns whether there was such a consent.
    pub fn delete_consent(&self, id: &str) -> Result<bool, CloningError> {
        let pinned = lock(&self.pinned);
        let resting = || {
            let mut voices = self.readable_voices()?;
            voices.retain(|voice| voice.record.rests_on_a_record() && voice.record.consent == id);
            io::Result::Ok(voices)
        };
        // The voices go first, so that after a crash the consent is still there to be deleted again.
        let voices = resting()?;
        refuse_pinned(&voices, &pinned)?;
        self.remove_all(&voices)?;
        let existed = self.folder.remove(CONSENTS, id)?;
        // Another server may have added one meanwhile.
        self.remove_all(&resting()?)?;
        Ok(existed)
    }

    /// Returns the voices that it would replace.
    fn admit_voice(
        &self,
        record: &VoiceRecord,
        pinned: &[StoredVoice],
    ) -> Result<Vec<StoredVoice>, CloningError> {
        if !self.has_consent(record)? {
            return Err(CloningError::NoConsent(record.consent.clone()));
        }
        let mut replaced = self.called(&record.name)?;
        refuse_pinned(&replaced, pinned)?;
        replaced.retain(|voice| !voice.record.rests_on_a_record());
        if self.folder.ids(VOICES)?.len() >= self.capacity + replaced.len() {
            return Err(CloningError::Full { what: "voices", limit: self.capacity });
        }
        Ok(replaced)
    }

    fn has_consent(&self, voice: &VoiceRecord) -> io::Result<bool> {
        Ok(!voice.rests_on_a_record() || self.folder.has(CONSENTS, &voice.consent)?)
    }

    fn usable(&self, voices: Vec<StoredVoice>) -> io::Result<Vec<StoredVoice>> {
        let if_usable = |voice: StoredVoice| self.has_consent(&voice.record).map(|has| has.then_some(voice));
        voices.into_iter().map(if_usable).filter_map(Result::transpose).collect()
    }

    /// The voices with this id or name, newest first.
    fn called(&self, name: &str) -> io::Result<Vec<StoredVoice>> {
        let (wanted, mut voices) = (name.trim().to_lowercase(), self.readable_voices()?);
        voices.retain(|voice| voice.id == wanted || voice.record.name.to_lowercase() == wanted);
        Ok(voices)
    }

    fn readable_voices(&self) -> io::Result<Vec<StoredVoice>> {
        let (ids, mut known) = (self.folder.ids(VOICES)?, lock(&self.known));
        let read = |id: &String| match known.remove(id) {
            Some(voice) => Some(Ok(voice)),
            None => self.record(VOICES, id, VOICE_FILE).transpose().map(|voice| voice.map(Arc::new)),
        };
        let voices: Vec<_> = ids.iter().filter_map(read).collect::<io::Result<_>>()?;
        *known = voices.iter().map(|voice| (voice.id.clone(), Arc::clone(voice))).collect();
        Ok(voices)
    }

    /// Oldest first, so that a crash cannot leave a name to an older voice.
    fn remove_all(&self, voices: &[StoredVoice]) -> io::Result<()> {
        voices.iter().rev().try_for_each(|voice| self.folder.remove(VOICES, &voice.id).map(drop))
    }

    /// Absent if the entry is gone or damaged. A failure that may pass is an error, since skipping a sound voice would
    /// give its name to another, or leave it behind when its consent is deleted.
    fn record<T: DeserializeOwned>(&self, kind: Kind, id: &str, file: &str) -> io::Result<Option<Stored<T>>> {
        use ErrorKind::{InvalidData, IsADirectory, NotADirectory, NotFound, PermissionDenied};
        match self.parse(kind, id, file) {
            Ok(record) => Ok(Some(Stored { id: id.to_owned(), record })),
            Err(error)
                if matches!(
                    error.kind(),
                    InvalidData | IsADirectory | NotADirectory | NotFound | PermissionDenied
                ) =>
            {
                if self.folder.has(kind, id).unwrap_or(true) && lock(&self.reported).insert(id.to_owned()) {
                    tracing::warn!("{id} is skipped, because its {file} cannot be read: {error}");
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// serde's own error is dropped, since it may quote the file.
    fn parse<T: DeserializeOwned>(&self, kind: Kind, id: &str, file: &str) -> io::Result<T> {
        serde_json::from_slice(&self.folder.read(kind, id, file)?).map_err(|_| ErrorKind::InvalidData.into())
    }
}

fn encoding_file(model: &str) -> String {
    format!("encoding-{model}.json")
}

fn refuse_pinned(voices: &[StoredVoice], pinned: &[StoredVoice]) -> Result<(), CloningError> {
    let found = voices.iter().find(|voice| pinned.iter().any(|other| other.id == voice.id));
    found.map_or(Ok(()), |voice| Err(CloningError::Pinned(voice.record.name.clone())))
}
