//! Which files make up a wiring, and reading them all.

use std::{collections::BTreeSet, path::PathBuf};

use yizhan_core::{Result, notation::Choice};

use super::{
    Broker, Place, Problem, Queue, Source, Wiring,
    cosmic::{self, list},
    entry::Entry,
    merge::{self, Merge},
    own,
    problem::{Problems, excerpt, refuse_errors},
    settings::{self, Settings, items},
    spring,
};

/// The files of a [`Wiring`], and the settings that say how to read them and what this node runs.
///
/// A setting that is not given here comes from the environment, under its own name or in upper case
/// with underscores. So a customer can extend a program that calls only [`standard`](Self::standard).
#[derive(Clone, Default)]
#[must_use]
pub struct Files {
    standard: Vec<Source>,
    custom: Vec<Source>,
    folders: Vec<PathBuf>,
    spring_root: Option<String>,
    settings: Vec<(String, String)>,
}

/// All that wiring files declare, and all that is wrong with them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The queues, the standard ones first.
    pub queues: Vec<Queue>,
    /// The broker that the files name.
    pub broker: Broker,
    /// The errors and warnings, by file and line.
    pub problems: Vec<Problem>,
    /// The applications whose consumers this node runs, unless it runs them all.
    pub(super) appids: Option<BTreeSet<String>>,
}

/// What one file gives.
#[derive(Default)]
pub(super) struct Declared {
    pub queues: Vec<Entry>,
    pub brokers: Vec<(Broker, Place)>,
    /// The files that were read as part of it.
    pub overlays: Vec<PathBuf>,
}

impl Files {
    /// Adds a product's own files. No custom file can replace, change or consume their queues, from
    /// this process or any other.
    pub fn standard(mut self, files: impl IntoIterator<Item = impl Into<Source>>) -> Self {
        self.standard.extend(files.into_iter().map(Into::into));
        self
    }

    /// Adds other files.
    pub fn custom(mut self, files: impl IntoIterator<Item = impl Into<Source>>) -> Self {
        self.custom.extend(files.into_iter().map(Into::into));
        self
    }

    /// Lists more custom files, as Cosmic does: one a line, each ending in `.xml`, with dots or
    /// slashes between folders. This is the setting `mqConfigFiles.config`.
    pub fn custom_list(self, list: impl Into<String>) -> Self {
        self.setting(settings::CUSTOM_FILES, list)
    }

    /// Adds a folder to look for listed files in. With none, that is the current one.
    pub fn search_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Where in a Spring file the queues are, such as `rocketmq`. The default is `aliyun`.
    pub fn spring_root(self, root: impl Into<String>) -> Self {
        Self { spring_root: Some(root.into()), ..self }
    }

    /// Runs no consumer on this node. This is the setting `mq.consumer.register=false`.
    pub fn send_only(self) -> Self {
        self.setting(settings::RUNS_CONSUMERS, "false")
    }

    /// Runs only the consumers of these applications. This is the setting `mq.consumer.appids`.
    pub fn only_appids(self, appids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let list =
            String::from_iter(appids.into_iter().map(|appid| format!("{},", appid.as_ref())));
        // An empty list must not mean that all are run, as an empty variable does.
        if list.is_empty() { self.send_only() } else { self.setting(settings::APPIDS, list) }
    }

    /// Puts `TAG%` before every topic and group, so that a developer has private queues on a shared
    /// broker. This is the setting `mq.debug.queue.tag`.
    pub fn developer_tag(self, tag: impl Into<String>) -> Self {
        self.setting(settings::DEVELOPER_TAG, tag)
    }

    /// Gives a setting, as Java's `-D` does: one of those above, `spring.profiles.active`, a
    /// placeholder's value, or one that overrides a Spring file.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Reads the files, and fails with their errors if they have any. Warnings go to `tracing`.
    pub fn load(&self) -> Result<Wiring> {
        self.check().into_wiring().inspect(|wiring| {
            wiring.report().problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        })
    }

    /// Reads the files, and tells all that they declare and every problem. It needs no broker.
    pub fn check(&self) -> Report {
        let (settings, mut problems) = (Settings::new(&self.settings), Problems::default());
        let (mut merge, mut brokers) = (Merge::default(), Vec::new());
        for (standard, declared) in self.read_all(&settings, &mut problems) {
            brokers.extend(declared.brokers);
            for entry in declared.queues {
                let Some(queue) = entry.into_queue(standard, &mut problems) else { continue };
                merge.add(queue, &mut problems);
            }
        }
        let (mut queues, broker) = (merge.queues, merge::broker(brokers, &mut problems));
        if let Some(tag) = problems.pass(developer_tag(&settings)).flatten() {
            for queue in &mut queues {
                let private = merge::make_private(queue, tag);
                problems.pass(private.map_err(|cause| queue.place.error(cause.message())));
            }
        }
        let appids = appids(&settings, &queues, &mut problems);
        Report { queues, broker, problems: Vec::from_iter(problems.0), appids }
    }

    /// What each file declares, and whether it is standard.
    fn read_all(&self, settings: &Settings, problems: &mut Problems) -> Vec<(bool, Declared)> {
        let given = || self.standard.iter().chain(&self.custom);
        let built_in = || given().filter(|source| source.built_in.is_some());
        for (source, count) in built_in().zip(0..) {
            let name = list::dotted(&source.path);
            let mut namesakes = built_in().take(count).filter(|s| list::dotted(&s.path) == name);
            problems.pass(namesakes.try_for_each(|first| list::check_same(&name, first, source)));
        }
        let here = [PathBuf::new()];
        let folders = if self.folders.is_empty() { &here } else { &self.folders[..] };
        let listed = items(settings.get(settings::CUSTOM_FILES).unwrap_or_default());
        let listed =
            listed.filter_map(|entry| problems.pass(list::find(entry, folders, built_in())));
        let listed = Vec::from_iter(listed);

        let read = Vec::from_iter(given().chain(&listed).map(|source| {
            let mut own = Problems::default();
            let declared = self.read(source, settings, &mut own);
            (source, own.pass(declared).unwrap_or_default(), own)
        }));
        if read.is_empty() && problems.0.is_empty() {
            problems
                .add(Place::of(settings::CUSTOM_FILES).error("no wiring file is listed or given"));
        }
        // A profile's file is not whole by itself, though `*.yml` names it too.
        let overlays = read.iter().flat_map(|(_, declared, _)| &declared.overlays);
        let overlays = BTreeSet::from_iter(overlays.filter_map(|path| path.canonicalize().ok()));
        let mut all = Vec::new();
        for ((source, declared, own), index) in read.into_iter().zip(0..) {
            if source.path.canonicalize().is_ok_and(|path| overlays.contains(&path)) {
                continue;
            } else if given().any(|base| spring::is_profile_of(source, base)) {
                problems
                    .add(source.place().warning("it is left out, since its profile is not active"));
            } else {
                problems.0.extend(own.0);
                all.push((index < self.standard.len(), declared));
            }
        }
        all
    }

    fn read(
        &self,
        source: &Source,
        settings: &Settings,
        problems: &mut Problems,
    ) -> Result<Declared, Problem> {
        let declared = match source.extension().as_str() {
            "xml" => {
                let queues = cosmic::read(source.place(), &source.read()?, problems)?;
                Declared { queues, ..Declared::default() }
            }
            "toml" => own::read(source.place(), &source.read()?, problems)?,
            "yml" | "yaml" | "properties" => {
                let root = self.spring_root.as_deref().unwrap_or(spring::DEFAULT_ROOT);
                spring::read(source, root, settings, problems)?
            }
            _ => {
                let message = "its name must end in .xml, .yml, .yaml, .properties or .toml";
                return Err(source.place().error(message));
            }
        };
        if declared.queues.is_empty() && problems.0.is_empty() {
            problems.add(source.place().warning("it declares no queue"));
        }
        Ok(declared)
    }
}

impl Report {
    /// Makes a wiring of it, unless it has errors.
    #[doc(hidden)]
    pub fn into_wiring(self) -> Result<Wiring> {
        refuse_errors(&self.problems).map(|()| Wiring::new(self))
    }
}

fn developer_tag(settings: &Settings) -> Result<Option<&str>, Problem> {
    let tag = settings.get(settings::DEVELOPER_TAG).map(str::trim).filter(|tag| !tag.is_empty());
    match tag.filter(|tag| !tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))) {
        Some(tag) => Err(Place::of(settings::DEVELOPER_TAG).error(format_args!(
            "{} is no tag; use ASCII letters, digits and . _ -",
            excerpt(tag)
        ))),
        None => Ok(tag),
    }
}

fn appids(
    settings: &Settings,
    queues: &[Queue],
    problems: &mut Problems,
) -> Option<BTreeSet<String>> {
    let runs =
        settings.get(settings::RUNS_CONSUMERS).map(str::trim).filter(|runs| !runs.is_empty());
    let runs = runs.map(bool::from_word).transpose();
    let runs = runs.map_err(|cause| Place::of(settings::RUNS_CONSUMERS).error(cause.message()));
    if problems.pass(runs).flatten() == Some(false) {
        return Some(BTreeSet::new());
    }
    let listed = BTreeSet::from_iter(items(settings.get(settings::APPIDS)?).map(str::to_owned));
    for appid in
        listed.iter().filter(|appid| queues.iter().all(|q| q.appid.as_ref() != Some(appid)))
    {
        problems.add(
            Place::of(settings::APPIDS).warning(format_args!("no queue has the appid {appid}")),
        );
    }
    Some(listed).filter(|listed| !listed.is_empty())
}
