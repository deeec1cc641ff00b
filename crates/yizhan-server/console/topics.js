// The topics, and one topic with its messages.

async function topicsPage() {
  const fields = [{ name: "name", label: t("Name"), required: true }, { name: "queues", label: t("Queues"), type: "number", hint: t("A new topic has 8.") }];
  const create = () => ask(t("Create topic"), { fields }, ({ name, queues }) => call("PUT", url`topics/${name}`, { queues: queues ? Number(queues) : null }));
  /** @type {Column<Topic>[]} */
  const columns = [
    [t("Topic"), (own) => link("topics", own.name)],
    [t("Messages"), (own) => own.messages, "number"],
    [t("Size"), (own) => showSize(own.stored_bytes), "number"],
    [t("Scheduled"), (own) => own.scheduled, "number"],
    [t("Undecided"), (own) => own.undecided, "number"],
    [t("Groups"), groupsOf, "clip"],
  ];
  const list = await paged((after) => pageOf("topics?max=50", after), columns, t("There are no topics yet. One is made when a program first sends to it."));
  return [heading(t("Topics"), button(t("Create topic"), create, "solid")), card(null, list)];
}

/** @type {(topic: Topic) => Child} */
const groupsOf = ({ groups }) => groups.slice(0, 20).map((name, place) => [place > 0 && ", ", link("groups", name), place === 19 && groups.length > 20 && ", …"]);

/** @param {string} topic */
function sendTest(topic) {
  const fields = [
    { name: "body", label: t("Body"), type: "area" },
    { name: "tag", label: t("Tag") },
    { name: "keys", label: t("Keys"), hint: t("With commas between them.") },
    { name: "order_key", label: t("Order key") },
    { name: "delay", label: t("Delay"), hint: t("Such as 30s or 2h.") },
  ];
  ask(t("Send a message"), { text: t("It is a real message, and every group of {0} gets it.", topic), fields }, async ({ body, tag, keys, order_key, delay }) => {
    const message = { body, tag, keys: parseList(keys), order_key: order_key || null, delay_ms: delay ? parseDuration(delay) : null };
    /** @type {{ results: Outcome[] }} */
    const { results: [{ id, error }] } = await call("POST", url`topics/${topic}/messages`, { messages: [message] });
    if (!id) throw new Error(error);
    history.pushState(null, "", url`#/search/${id}`);
  });
}

/** @param {string} name */
async function purge(name) {
  /** @type {Topic} */
  const { messages, scheduled } = await call("GET", url`topics/${name}`);
  const text = t("Drop all messages of {0} for every group, consumed or not: {1} stored and {2} scheduled? Dead letters and undecided transactions stay.", name, messages, scheduled);
  ask(t("Purge"), { text, isGrave: true }, () => call("POST", url`topics/${name}/purge`));
}

/** @param {Topic} topic */
async function browser({ name, next_sequence }) {
  const list = h("div");
  /** @type {Column<Stored>[]} */
  const columns = [[t("Sequence"), (own) => String(own.sequence), "number"], [t("Stored"), (own) => showTime(own.stored_at)], ...contentColumns()];
  /** @param {number} from */
  const start = async (from) => fill(list, await paged((after) => pageOf(url`topics/${name}/messages?max=20&from=${from}`, after), columns, t("There are no messages here.")));
  const newest = () => start(Math.max(0, next_sequence - 20));
  const jump = form([{ name: "from", label: t("From sequence"), type: "number" }],
    [h("button", {}, t("Show")), button(t("Oldest"), () => start(0)), button(t("Newest"), newest)], ({ from }) => start(Number(from)));
  await newest();
  return [h("div", "inline", jump), list];
}

/** @param {string} name */
async function topicPage(name) {
  /** @type {Topic} */
  const topic = await call("GET", url`topics/${name}`);
  /** @type {[string, Child][]} */
  const all = [
    [t("Messages"), topic.messages], [t("Size"), showSize(topic.stored_bytes)], [t("Queues"), topic.queues], [t("Scheduled"), topic.scheduled],
    [t("De-duplication window"), showDuration(topic.dedup_window_ms)],
    [t("Maximum age"), topic.max_age_ms && showDuration(topic.max_age_ms)],
    [t("Maximum size"), topic.max_bytes && showSize(topic.max_bytes)],
    [t("Quota"), topic.quota && showSize(topic.quota)],
    [t("Groups"), topic.groups.length ? groupsOf(topic) : t("none")],
  ];
  const [messages, scheduled] = await Promise.all([browser(topic).catch(complaint), scheduledOf(name).catch(complaint)]);
  return [
    heading(name, button(t("Send a message"), () => sendTest(name), "solid"), button(t("Purge"), () => purge(name), "danger")),
    card(null, facts(all.filter(([, value]) => value !== null))),
    card(t("Messages"), messages),
    card(t("Scheduled"), scheduled),
  ];
}
