//! What must be finished on a Yizhan source, since it can't be carried.

use yizhan_core::{Error, ErrorKind, Result};

use super::Bridge;

impl Bridge {
    pub(super) async fn check_leftovers(&self) -> Result<()> {
        let Some(source) = self.source.yizhan() else { return Ok(()) };
        let (admin, mut found) = (source.0.admin(), Vec::new());
        for topic in &self.options.topics {
            let undecided = admin.topic(topic.as_str()).await?.undecided;
            found.extend((undecided > 0).then(|| {
                format!("{topic} has {undecided} undecided; commit or roll back each there, and run this again")
            }));
        }
        for group in &self.options.groups {
            let (report, resent) = (admin.group(group.as_str()).await?, group.resent_topic());
            let own = report.subscriptions.iter().find(|own| own.topic == resent);
            if own.is_some_and(|own| own.backlog + own.retrying + own.dead > 0)
                && !self.options.topics.contains(&resent)
            {
                found.push(format!("{group} has yet to finish {resent}; let it do so there"));
            }
        }
        if found.is_empty() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Unsupported, found.join(". ")))
        }
    }
}
