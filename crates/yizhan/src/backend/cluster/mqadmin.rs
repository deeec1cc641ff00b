//! The shell commands that make topics and groups on a cluster. Each can be repeated.

use yizhan_core::{GroupChange, notation::Choice};

use crate::MessageType;

/// The retries that an orderly group is given. Its consumers count their own, and a proxy would
/// count each restart against all that was fetched ahead, and then pass over it.
pub(super) const ENDLESS: u32 = 1_000_000;

/// Commands for the cluster of this name. They take topics and groups as RocketMQ names them.
pub(crate) struct Mqadmin<'a>(pub &'a str);

impl Mqadmin<'_> {
    /// For an error message. A proxy does not tell its cluster's name, so this has the default.
    pub const EXAMPLE: Self = Self("DefaultCluster");

    pub fn word(takes: MessageType) -> String {
        takes.word().to_uppercase()
    }

    /// `queues` is for each broker.
    pub fn topic(&self, topic: &str, takes: MessageType, queues: Option<u16>) -> String {
        let (cluster, topic, takes) = (quote(self.0), quote(topic), Self::word(takes));
        let queues = queues.map(|count| format!(" -r {count} -w {count}")).unwrap_or_default();
        // This keeps each key on its queue while a broker is away, with `orderMessageEnable`.
        let pinned = if takes == "FIFO" { " -o true" } else { "" };
        format!(
            "mqadmin updateTopic -c {cluster} -t {topic}{queues}{pinned} -a +message.type={takes}"
        )
    }

    /// A topic with one queue, on the cluster's first master.
    pub fn one_line(&self, topic: &str) -> String {
        let (cluster, topic) = (quote(self.0), quote(topic));
        let broker = format!(
            r#""$(mqadmin clusterList -c {cluster} | awk '$3 == "0" {{ print $4; exit }}')""#
        );
        format!("mqadmin updateTopic -b {broker} -t {topic} -r 1 -w 1 -a +message.type=FIFO")
    }

    pub fn group(&self, group: &str, is_ordered: bool, settings: &GroupChange) -> String {
        let (cluster, group) = (quote(self.0), quote(group));
        let mut command = format!("mqadmin updateSubGroup -c {cluster} -g {group} -o {is_ordered}");
        let retries = if is_ordered { Some(ENDLESS) } else { settings.max_retries };
        command.extend(retries.map(|retries| format!(" -r {retries}")));
        command.extend(settings.ladder.as_ref().map(|ladder| {
            let waits =
                Vec::from_iter(ladder.waits().iter().map(|wait| wait.as_millis().to_string()))
                    .join(",");
            format!(r#" -p '{{"type":"CUSTOMIZED","customizedRetryPolicy":{{"next":[{waits}]}}}}'"#)
        }));
        command
    }

    /// It moves a group back, so it is not one to repeat.
    #[cfg(feature = "wiring")]
    pub fn rewind(group: &str, topic: &str) -> String {
        format!("mqadmin resetOffsetByTime -g {} -t {} -s 0", quote(group), quote(topic))
    }
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or("''".into()).into_owned()
}
