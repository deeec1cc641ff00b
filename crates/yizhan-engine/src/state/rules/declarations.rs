//! Queues that wiring files declare, and the rule that an extension can't take over a product's own.

use yizhan_core::{
    Error, ErrorKind, GroupName, Result, TopicChange, TopicName, limits,
    operation::{Declaration, DeclaredGroup, RewindTo},
};

use super::Turn;
use crate::state::{
    ledger::{GroupRecord, Record},
    live::Member,
};

impl Turn<'_> {
    pub(super) fn declare(&mut self, declaration: &Declaration) -> Result<()> {
        let Declaration { topic, change, custom, groups } = declaration;
        // Naming a standard queue, so as to send to it, takes nothing over.
        if *custom && (*change != TopicChange::default() || !groups.is_empty()) {
            self.check_custom(groups.iter().map(|declared| &declared.group), [topic])?;
        }
        limits::CONSUMERS.check(groups.len())?;
        groups.iter().try_for_each(|declared| declared.settings.check())?;
        let commits = self.ledger.commits;
        self.set_topic(topic, change)?;
        for DeclaredGroup { group, settings, filter } in groups {
            self.set_group(group, settings)?;
            if let Some(filter) = filter {
                self.ensure_subscription(group, topic, Some(filter), RewindTo::Start);
            } else if !self.ledger.groups[group].broadcast_topics.contains(topic) {
                let declared = GroupRecord::BroadcastDeclared(topic.clone());
                self.ledger.commit(Record::Group(group.clone(), declared));
            }
        }
        if change.standard == Some(true) && self.ledger.commits > commits {
            self.evict_custom_members();
        }
        Ok(())
    }

    /// Refuses a custom file a standard topic, and any group that reads one: a group's settings
    /// apply to all its topics.
    pub(super) fn check_custom<'a>(
        &self,
        groups: impl IntoIterator<Item = &'a GroupName>,
        topics: impl IntoIterator<Item = &'a TopicName>,
    ) -> Result<()> {
        let is_standard =
            |name: &&TopicName| self.ledger.topics.named(name).is_some_and(|topic| topic.standard);
        let through_group = |name: &GroupName| {
            let group = self.ledger.groups.get(name)?;
            let topic =
                group.subscriptions.keys().chain(&group.broadcast_topics).find(is_standard)?;
            Some(format!("the group {name} reads {topic}, which is"))
        };
        let directly = topics.into_iter().find(is_standard).map(|topic| format!("{topic} is"));
        let Some(subject) = directly.or_else(|| groups.into_iter().find_map(through_group)) else {
            return Ok(());
        };
        let message = format!(
            "{subject} a standard queue, and a custom file can't consume or change one; choose \
             another name"
        );
        Err(Error::new(ErrorKind::StandardQueue, message))
    }

    /// An extension may have started before the product did. Its members are refused when they
    /// join again, and then hand back what they hold.
    pub(super) fn evict_custom_members(&mut self) {
        let is_trespassing = |member: &Member| {
            let groups = [&member.group, self.ledger.rules_of(&member.group).0];
            self.check_custom(groups, []).is_err()
        };
        let members =
            self.live.members.iter().filter(|(_, member)| member.custom && is_trespassing(member));
        for member in Vec::from_iter(members.map(|(id, _)| *id)) {
            self.remove_member(member);
        }
    }
}
