// The groups, and one group with its settings, progress and members.

/** @type {(group: Group, count: (own: Subscription) => number) => number} */
const sumOf = (group, count) => group.subscriptions.reduce((sum, own) => sum + count(own), 0);

/** @type {(group: string, count: number) => Child} */
const deadLink = (group, count) => (count ? h("a", { href: url`#/dead/${group}`, className: "alarm" }, count) : 0);

/** @type {(group: Group) => Child} */
const pausedBadge = (group) => group.paused && h("span", "badge", t("paused"));

/** @param {Group} [group] */
function editGroup(group) {
  const fields = [
    ...(group ? [] : [{ name: "name", label: t("Name"), required: true }]),
    { name: "topic", label: t("Subscribe to the topic") },
    { name: "filter", label: t("Its filter"), hint: t("Such as * or TagA||TagB.") },
    { name: "waits", label: t("Retry waits"), value: group?.retry_ms.map(showDuration).join(", "), hint: t("Such as 1s, 5s, 1m. The last one repeats.") },
    { name: "retries", label: t("Retries"), type: "number", value: group && String(group.max_retries) },
  ];
  ask(group ? t("Change") : t("Create group"), { fields }, async ({ name = group?.name ?? "", topic, filter, waits, retries }) => {
    if (filter && !topic) throw new Error(t("Name the topic that the filter is for."));
    const settings = { retry_ms: waits ? parseList(waits).map(parseDuration) : null, max_retries: retries ? Number(retries) : null };
    await call("PUT", url`groups/${name}`, settings);
    if (topic) await call("PUT", url`groups/${name}/topics/${topic}`, { filter: filter || null });
  });
}

async function groupsPage() {
  /** @type {Column<Group>[]} */
  const columns = [
    [t("Group"), (own) => [link("groups", own.name), pausedBadge(own)]],
    [t("Topics"), (own) => own.subscriptions.map(({ topic }) => topic).join(", "), "clip"],
    [t("Backlog"), (group) => sumOf(group, (own) => own.backlog), "number"],
    [t("Retrying"), (group) => sumOf(group, (own) => own.retrying), "number"],
    [t("Dead letters"), (group) => deadLink(group.name, sumOf(group, (own) => own.dead)), "number"],
    [t("Members"), (group) => Math.max(0, ...group.subscriptions.map((own) => own.members.length)), "number"],
  ];
  const list = await paged((after) => pageOf("groups?max=49", after), columns, t("There are no groups yet. One is made when its first consumer starts."));
  return [heading(t("Groups"), button(t("Create group"), () => editGroup(), "solid")), card(null, list)];
}

/** @type {(group: string, subscription: Subscription) => void} */
const rewind = (group, { topic, backlog }) => {
  /** @type {[string, string][]} */
  const choices = [["time", t("A time")], ["start", t("The oldest message")], ["end", t("Past the newest message")]];
  const fields = [{ name: "place", label: t("Move to"), choices }, { name: "time", label: t("The time"), type: "datetime-local" }];
  ask(t("Rewind"), { fields }, async ({ place, time }) => {
    if (place === "time" && !time) throw new Error(t("Choose the time."));
    const to = place === "time" ? new Date(time).toISOString() : place;
    /** @type {{ count: number }} */
    const { count } = await call("GET", url`topics/${topic}/count?from=${to}`);
    const text = t("{0} will go through {1} messages of {2}, even those that it has handled, and skip all before them. Its backlog is now {3}.", group, count, topic, backlog);
    ask(t("Rewind"), { text, isGrave: true }, () => call("POST", url`groups/${group}/rewind`, { topic, to }));
  });
};

/** @param {Group} group */
function pauseOrResume(group) {
  const [title, backlog] = [group.paused ? t("Resume") : t("Pause"), sumOf(group, (own) => own.backlog)];
  const text = group.paused
    ? t("Let deliveries to {0} go on? Its backlog is {1}.", group.name, backlog)
    : t("Stop deliveries to {0}? Its backlog of {1} will wait, and so will new messages.", group.name, backlog);
  return button(title, () => ask(title, { text }, () => call("POST", url`groups/${group.name}/${group.paused ? "resume" : "pause"}`)));
}

/** @type {<T>(all: T[]) => (after: string | null) => Promise<Page<T>>} */
const pagesIn = (all) => async (after) => {
  const end = Number(after) + 50;
  return { items: all.slice(Number(after), end), next: end < all.length ? String(end) : null };
};

/** @param {string} name */
async function groupPage(name) {
  /** @type {Group} */
  const group = await call("GET", url`groups/${name}`);
  /** @type {Column<Subscription>[]} */
  const progress = [
    [t("Topic"), (own) => link("topics", own.topic)],
    [t("Filter"), (own) => own.filter, "wrap"],
    [t("Backlog"), (own) => (own.backlog_is_at_most ? t("at most {0}", own.backlog) : own.backlog), "number"],
    [t("Oldest waiting"), (own) => own.backlog > 0 && own.oldest_unfinished_at && showAge(Date.now() - Date.parse(own.oldest_unfinished_at)), "number"],
    [t("Leased"), (own) => own.leased, "number"],
    [t("Retrying"), (own) => own.retrying, "number"],
    [t("Dead letters"), (own) => deadLink(name, own.dead), "number"],
    [t("Held keys"), (own) => own.held_keys, "number"],
    [t("Acked"), (own) => own.acked, "number"],
    ["", (own) => button(t("Rewind"), () => rewind(name, own)), "number"],
  ];
  const members = group.subscriptions.flatMap(({ topic, members }) => members.map((member) => ({ topic, ...member })));
  /** @type {Column<Member & { topic: string }>[]} */
  const presence = [
    [t("Member"), (own) => own.name, "wrap"],
    [t("Topic"), (own) => own.topic],
    [t("State"), (own) => {
      const trouble = own.conflicting_filter ? t("Gets nothing, since its filter is {0}", own.conflicting_filter) : own.hindrance;
      return trouble ? h("span", "alarm", trouble) : t("connected");
    }, "wrap"],
  ];
  /** @type {Record<string, string>} */
  const orders = { key: t("by order key"), queue: t("by queue"), topic: t("by topic"), sequential: t("one at a time") };
  return [
    heading([name, pausedBadge(group)], button(t("Change"), () => editGroup(group)), pauseOrResume(group)),
    card(t("Progress"), await paged(pagesIn(group.subscriptions), progress, t("It subscribes to no topic."))),
    card(t("Members"), await paged(pagesIn(members), presence, t("No consumer is connected."))),
    card(t("Settings"), facts([
      [t("Retry waits"), group.retry_ms.map(showDuration).join(", ")],
      [t("Retries"), group.max_retries],
      [t("Order"), orders[group.order]],
      [t("A dead letter"), group.on_dead === "hold" ? t("holds its order key") : t("lets its order key go on")],
      [t("Most deliveries a second"), group.rate ?? t("no limit")],
    ])),
  ];
}
