//! The access keys: where they are kept, and who a request is from. What a key may do is the engine's rule.

mod token;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
pub(crate) use token::Token;
use tokio::sync::SetOnce;
use yizhan_core::{
    Error, ErrorKind, Result, limits,
    operation::{KeyCall, KeyReport, Reply, Secret},
    rights::{Pass, Rights},
};

const FILE: &str = "keys.json";
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 1..=256;

/// Two servers of one engine must see each other's changes.
static OPEN: Mutex<Vec<Weak<Keys>>> = Mutex::new(Vec::new());

/// The access keys of a data directory.
pub struct Keys {
    /// A store in memory has none.
    file: Option<PathBuf>,
    /// There is no map until the first key is made, and an empty one lets nobody in.
    all: RwLock<Option<BTreeMap<String, Arc<Key>>>>,
    anyone: Arc<Key>,
    /// Held through a change, so that readers need not wait for the disk.
    changing: Mutex<()>,
}

/// One key, or what stands for it while there is none.
pub(crate) struct Key {
    pub pass: Arc<Pass>,
    pub kept: Option<Kept>,
    has_ended: SetOnce<()>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kept {
    #[serde(flatten)]
    pub report: KeyReport,
    secret: Secret,
}

impl Key {
    fn new(kept: Option<Kept>) -> Arc<Self> {
        let (name, rights) =
            kept.as_ref().map(|own| (own.report.name.clone(), own.report.rights.clone())).unzip();
        Arc::new(Self {
            pass: Arc::new(Pass::new(name, rights.unwrap_or_else(Rights::default))),
            kept,
            has_ended: SetOnce::new(),
        })
    }

    /// Waits until it is revoked, and gives what its users are to be told.
    pub async fn ended(&self) -> Error {
        self.has_ended.wait().await;
        self.pass.check().err().unwrap_or_else(Pass::missing)
    }

    fn secret(&self) -> &str {
        self.kept.as_ref().map_or("", |kept| &kept.secret.0)
    }

    fn end(&self) {
        self.pass.void();
        let _ = self.has_ended.set(());
    }
}

impl Keys {
    /// Reads those of a data directory. Change them only while holding its lock.
    pub fn kept_in(directory: &Path) -> Result<Arc<Self>> {
        let file = directory.canonicalize().unwrap_or(directory.into()).join(FILE);
        let mut open = OPEN.lock();
        open.retain(|keys| keys.strong_count() > 0);
        if let Some(keys) =
            open.iter().filter_map(Weak::upgrade).find(|own| own.file.as_ref() == Some(&file))
        {
            return Ok(keys);
        }
        let unusable = |cause: String| {
            let message = format!(
                "can't read {}: {cause}; mend it, or remove it and make the keys again",
                file.display()
            );
            Error::new(ErrorKind::Corrupt, message)
        };
        let kept: Option<Vec<Kept>> = match fs::read(&file) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(unusable(cause.to_string())),
            // The parser's own words could quote a secret.
            Ok(bytes) => Some(
                serde_json::from_slice(&bytes)
                    .map_err(|cause| unusable(format!("line {} is wrong", cause.line())))?,
            ),
        };
        let keys = Self::new(Some(file), kept);
        open.push(Arc::downgrade(&keys));
        Ok(keys)
    }

    pub(crate) fn in_memory() -> Arc<Self> {
        Self::new(None, None)
    }

    fn new(file: Option<PathBuf>, kept: Option<Vec<Kept>>) -> Arc<Self> {
        let entry = |kept: Kept| (kept.report.name.to_string(), Key::new(Some(kept)));
        let all = RwLock::new(kept.map(|kept| kept.into_iter().map(entry).collect()));
        Arc::new(Self { file, all, anyone: Key::new(None), changing: Mutex::new(()) })
    }

    /// Makes a secret of 128 random bits.
    pub fn new_secret() -> Result<Secret> {
        crate::random_bytes().map(Secret::from_random)
    }

    /// Whether a key has ever been made, so that every request needs one.
    pub(crate) fn are_needed(&self) -> bool {
        self.all.read().is_some()
    }

    /// Carries a call out for whoever holds the directory. It blocks until a change is durable.
    pub fn answer(&self, call: KeyCall) -> Result<Reply> {
        self.answer_for(&Pass::new(None, Rights::default()), call)
    }

    pub(crate) fn answer_for(&self, pass: &Pass, call: KeyCall) -> Result<Reply> {
        let _changing = self.changing.lock();
        pass.check().and_then(|()| pass.on_all())?;
        let mut all = self.all.read().clone().unwrap_or_default();
        match call {
            KeyCall::List => {
                return Ok(Reply::Keys(
                    all.values().flat_map(|key| &key.kept).map(|own| own.report.clone()).collect(),
                ));
            }
            KeyCall::Create(report, secret) => {
                let (name, new) = (report.name.to_string(), Kept { report, secret });
                if all
                    .get(&name)
                    .is_some_and(|own| own.kept.as_ref() == Some(&new) && own.pass.check().is_ok())
                {
                    return Ok(Reply::Done);
                }
                self.check(&new, &all)?;
                all.insert(name.clone(), Key::new(Some(new)));
                self.save(all)?;
                self.anyone.end();
                tracing::info!(access_key = pass.name(), "made the key {name}");
            }
            KeyCall::Revoke(name) => {
                let missing = || {
                    Error::new(
                        ErrorKind::NotFound,
                        format!("there is no key {name}; see `yizhan key list`"),
                    )
                };
                // First, so that it stops working even if the disk is full.
                all.remove(name.as_str()).ok_or_else(missing)?.end();
                self.save(all)?;
                tracing::info!(access_key = pass.name(), "revoked the key {name}");
            }
        }
        Ok(Reply::Done)
    }

    fn check(
        &self,
        Kept { report, secret }: &Kept,
        all: &BTreeMap<String, Arc<Key>>,
    ) -> Result<()> {
        let Rights { allow, topics, groups } = &report.rights;
        limits::ACCESS_KEYS.check(all.len() + 1)?;
        limits::PATTERNS.check(allow.len() + topics.len() + groups.len())?;
        if all.contains_key(report.name.as_str()) {
            let message = format!(
                "there is a key {} already; revoke it, or choose another name",
                report.name
            );
            Err(Error::new(ErrorKind::InUse, message))
        } else if !SECRET_BYTES.contains(&secret.0.len()) || secret.0.contains(char::is_control) {
            Err(Error::invalid("a secret is one line of 1 to 256 bytes"))
        } else if allow.is_empty() || topics.is_empty() {
            Err(Error::invalid("a key needs at least one right and one topic"))
        } else {
            Ok(())
        }
    }

    fn save(&self, all: BTreeMap<String, Arc<Key>>) -> Result<()> {
        if let Some(file) = &self.file {
            let kept = Vec::from_iter(all.values().flat_map(|key| &key.kept));
            serde_json::to_vec_pretty(&kept)
                .map_err(io::Error::from)
                .and_then(|text| yizhan_engine::disk::save_private(file, &text))
                .map_err(|cause| {
                    Error::outcome_unknown(format_args!("can't save {}: {cause}", file.display()))
                })?;
        }
        *self.all.write() = Some(all);
        Ok(())
    }

    /// Who a request is from, given the key that it names and a test of that key's secret. While there
    /// are no keys, it is from anyone, whatever it names.
    pub(crate) fn identify(
        &self,
        name: Option<&str>,
        proves: impl FnOnce(&str) -> bool,
    ) -> Result<Arc<Key>> {
        if !self.are_needed() {
            return Ok(self.anyone.clone());
        }
        let key = self.named(name.ok_or_else(Pass::missing)?);
        // An unknown name takes as long as a wrong secret.
        let is_proved = proves(key.as_ref().map_or("", |key| key.secret()));
        key.filter(|_| is_proved).ok_or_else(|| {
            Error::new(
                ErrorKind::Denied,
                "the access key is unknown or revoked, or its secret is wrong; check both",
            )
        })
    }

    pub(crate) fn named(&self, name: &str) -> Option<Arc<Key>> {
        self.all.read().as_ref()?.get(name).filter(|key| key.pass.check().is_ok()).cloned()
    }
}
