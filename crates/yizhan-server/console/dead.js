// Dead letters: by group, by error, and deciding them.

const LETTERS_PER_CALL = 1000;
/** Errors that each have an id in them would make a list as long as the letters. */
const MOST_ERRORS = 1000;

/** @typedef {{ topic: string, sequence?: number, id?: string }} Letter */

async function deadGroupsPage() {
  /** @param {string | null} after */
  async function withDead(after) {
    /** @type {Page<Group>} */
    const { items, next } = await pageOf("groups?max=1000", after);
    return { items: items.filter((group) => sumOf(group, (own) => own.dead) > 0), next };
  }
  /** @type {Column<Group>[]} */
  const columns = [
    [t("Group"), (own) => link("dead", own.name)],
    [t("Topics"), (group) => group.subscriptions.filter((own) => own.dead).map((own) => own.topic).join(", "), "clip"],
    [t("Dead letters"), (group) => sumOf(group, (own) => own.dead), "number"],
    [t("Held keys"), (group) => sumOf(group, (own) => own.held_keys), "number"],
  ];
  return [heading(t("Dead letters")), card(null, await paged(withDead, columns, t("There are no dead letters.")))];
}

/** Asks about exactly these letters, and shows what has become of each.
 * @type {(group: string, letters: Letter[], isRedrive: boolean) => void} */
const decideDead = (group, letters, isRedrive) => {
  const title = isRedrive ? t("Redrive") : t("Drop");
  const text = isRedrive
    ? t("Deliver dead letters to {0} again, {1} in all? No other group gets them.", group, letters.length)
    : t("Give up dead letters of {0} for good, {1} in all?", group, letters.length);
  ask(title, { text, isGrave: !isRedrive }, async () => {
    /** @type {(Letter & Outcome)[]} */
    const rows = [];
    while (rows.length < letters.length) {
      const some = letters.slice(rows.length, rows.length + LETTERS_PER_CALL);
      /** @type {{ results: Outcome[] }} */
      const { results } = await call("POST", url`groups/${group}/dead/${isRedrive ? "redrive" : "drop"}`, { letters: some })
        .catch((error) => ({ results: some.map(() => ({ error: error.message })) }));
      rows.push(...some.map((letter, place) => ({ ...letter, ...results[place] })));
    }
    const [failed, done] = [rows.filter((own) => own.error), rows.filter((own) => !own.error)];
    /** @type {Column<Letter & Outcome>[]} */
    const columns = [
      [t("Id"), (own) => (own.id ? link("search", own.id) : t("(damaged)"))],
      [t("Result"), (own) => (own.error ? h("span", "alarm", own.error) : isRedrive ? t("redriven") : t("dropped")), "wrap"],
    ];
    tell(title, h("p", {}, t("{0} done, {1} not done.", done.length, failed.length)), await paged(pagesIn(failed.concat(done)), columns, ""));
  });
};

/** Finds all that a list has, for as long as the person waits.
 * @type {(group: string, path: string, isRedrive: boolean) => Promise<void>} */
const decideAll = async (group, path, isRedrive) => {
  /** @type {Letter[]} */
  const letters = [];
  const found = h("p");
  const waiting = dialog(t("Counting"), found, h("div", "actions", button(t("Cancel"), () => waiting.close())));
  try {
    for (let after = /** @type {string | null} */ (""); after !== null; ) {
      /** @type {Page<Stored>} */
      const { items, next } = await pageOf(`${path}&max=${LETTERS_PER_CALL}`, after);
      if (!waiting.open) return;
      letters.push(...items.map(({ topic, sequence, id }) => ({ topic, sequence, id })));
      fill(found, t("{0} so far", letters.length));
      after = next;
    }
  } finally {
    waiting.close();
  }
  if (!letters.length) throw new Error(t("No dead letter matches."));
  decideDead(group, letters, isRedrive);
};

/** It shows the first counts at once, and goes on counting while it is on the page.
 * @param {string} group */
async function errorsOf(group) {
  const [box, counts] = [h("div"), /** @type {Map<string, number>} */ (new Map())];
  let others = 0;
  /** @type {Column<[string, number]>[]} */
  const columns = [[t("Dead letters"), ([, count]) => count, "number short"], [t("Last error"), ([error]) => h("a", { href: url`#/dead/${group}?error=${error}` }, error || t("(empty)")), "clip"]];
  /** @param {string | null} after */
  async function count(after) {
    /** @type {Page<{ error: string, count: number }>} */
    const { items, next } = await pageOf(url`groups/${group}/dead/errors`, after);
    for (const { error, count } of items) {
      if (counts.size < MOST_ERRORS || counts.has(error)) counts.set(error, (counts.get(error) ?? 0) + count);
      else others += count;
    }
    const sorted = [...counts].sort((a, b) => b[1] - a[1]);
    const rest = sorted.slice(10).reduce((sum, [, count]) => sum + count, others);
    fill(box, sorted.length ? table(columns, sorted.slice(0, 10)) : nothing(t("There are no dead letters.")),
      rest > 0 && nothing(t("and {0} with other errors", rest)), next && nothing(t("Still counting…")));
    if (next) setTimeout(() => box.isConnected && count(next).catch((error) => box.append(complaint(error))), 200);
  }
  await count(null);
  return box;
}

/** @type {(group: string, query: URLSearchParams) => Promise<Child>} */
const deadPage = async (group, query) => {
  /** @type {(pairs: [string, string][]) => string} */
  const selection = (pairs) => String(new URLSearchParams(pairs.filter(([name, value]) => value && ["topic", "key", "error"].includes(name))));
  const path = `${url`groups/${group}/dead`}?${selection([...query])}`;
  const fields = [["error", t("Last error contains")], ["topic", t("Topic")], ["key", t("Business key")]].map(([name, label]) => ({ name, label, value: query.get(name) ?? "" }));
  const filter = form(fields, h("button", {}, t("Show")), async (values) => (location.hash = `${url`#/dead/${group}`}?${selection(Object.entries(values))}`));
  /** @type {Column<Stored>[]} */
  const columns = [
    [t("Stored"), (own) => showTime(own.stored_at)],
    ...contentColumns(),
    [t("Last error"), (own) => own.failures.at(-1)?.error, "clip"],
    ["", ({ topic, sequence, id }) => button(t("Redrive"), () => decideDead(group, [{ topic, sequence, id }], true)), "number"],
  ];
  const [errors, list] = await Promise.all([errorsOf(group), paged((after) => pageOf(`${path}&max=20`, after), columns, t("No dead letter matches."))]);
  const actions = [button(t("Redrive all that match"), () => decideAll(group, path, true), "solid"), button(t("Drop all that match"), () => decideAll(group, path, false), "danger")];
  return [heading([t("Dead letters"), " · ", link("groups", group)]), card(t("By error"), errors), card(null, h("div", "inline", filter, h("div", "actions", actions)), list)];
};
