// What has become of the messages that have an id or a key, as a timeline for each.

/** @type {(time: string | null | undefined, tone: string, ...text: Child[]) => HTMLElement} */
const step = (time, tone, ...text) => h("li", tone, h("time", {}, showTime(time) || t("current state")), h("div", {}, text));

/** @param {string} [cause] */
function removal(cause) {
  return cause === "purge" ? t("Purged") : cause === "idle_expiry" ? t("Dropped by the group's idle expiry") : t("Dropped by the topic's maximum age or size");
}

/** @type {(message: Explained, own: InGroup) => [string, Child]} */
const standing = ({ topic, sequence, id }, own) => {
  /** @type {Record<string, [string, Child]>} */
  const states = {
    ready: ["", t("Waiting its turn")],
    no_consumer: ["warn", t("Waiting, with no consumer connected")],
    paused: ["warn", t("Waiting, because the group is paused")],
    behind: ["warn", [t("Waiting behind another message of its order key"), " ", own.behind_id && link("search", own.behind_id)]],
    retrying: ["warn", t("Waiting for a retry, due at {0}", showTime(own.due))],
    held: ["warn", t("Held for a member whose filter is not the group's")],
    leased: ["", [t("Leased to {0}", own.consumer ?? ""), own.until && ` · ${t("until {0}, unless it renews", showTime(own.until))}`]],
    dead: ["bad", [t("A dead letter"), " ", button(t("Redrive"), () => decideDead(own.group, [{ topic, sequence, id }], true), "solid")]],
    acked: ["good", t("Acked by {0}", own.consumer ?? "")],
    discarded: ["good", t("Discarded by {0}", own.consumer ?? "")],
    dropped: ["", t("Dropped, after it had become a dead letter")],
    filtered_out: ["", t("Filtered out")],
    skipped: ["", t("Skipped: the group started after it, or was moved past it")],
    removed: ["", removal(own.cause)],
  };
  return states[own.state];
};

/** @param {Explained} message */
function timeline(message) {
  /** @type {Record<string, [string, string]>} */
  const stages = {
    undecided: ["warn", t("Waiting for its transaction to be decided")],
    scheduled: ["", t("Waiting for its time, {0}", showTime(message.due))],
    cancelled: ["", t("Cancelled")],
    rolled_back: ["", t("Rolled back")],
    released: message.groups.length ? ["good", t("Released to its groups")] : ["warn", t("Released, but no group subscribes to the topic")],
    removed: ["", removal(message.cause)],
  };
  const failures = message.groups.flatMap(({ group, failures }) => failures.slice(-20).map((own) => ({ group, ...own })));
  return h("ol", "timeline",
    message.stored_at && step(message.stored_at, "good", t("Stored, from {0}", message.sender ?? "")),
    step(message.at, ...stages[message.state]),
    failures.sort((a, b) => a.at.localeCompare(b.at)).map((own) =>
      step(own.at, "bad", link("groups", own.group), " · ", t("Attempt {0} failed on {1}", own.attempt, own.consumer), h("pre", {}, own.error))),
    message.groups.map((own) => {
      const [tone, text] = standing(message, own);
      return step(null, tone, link("groups", own.group), " · ", text);
    }));
}

/** @param {string} wanted */
async function searchPage(wanted) {
  /** @type {Page<Explained>} */
  const { items } = await call("GET", url`explain?q=${wanted}`);
  const stories = items.reverse().map((own) => card(null, h("div", "story", timeline(own), h("div", {}, details(own)))));
  const none = card(null, nothing(t("No message has that id, business key or order key. A consumed message is kept for 72 hours.")));
  return [heading([t("Search"), " · ", wanted]), items.length ? stories : none, items.length === 100 && nothing(t("These are the latest 100."))];
}
