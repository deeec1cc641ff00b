//! How a member stands with the engine. RocketMQ's clients can't be told, so it goes to the log.

use yizhan_core::{ClientName, GroupName, Receipt, operation::Standing};

/// Keeps the latest, and says whether it has changed. If so, it logs why the member gets nothing.
pub(crate) fn note(
    known: &mut Option<Standing>,
    latest: Standing,
    member: &ClientName,
    group: &GroupName,
) -> bool {
    let latest = Standing { holds_from: Receipt(0), ..latest };
    let has_changed = known.as_ref() != Some(&latest);
    if has_changed {
        known.insert(latest).reasons(group).for_each(|reason| tracing::warn!("{member}: {reason}"));
    }
    has_changed
}
