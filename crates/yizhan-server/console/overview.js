// The first page: what needs attention, and how things have gone since it was opened.

const LOOK_PERIOD_MS = 2000;
const POINTS = 150;

/** It outlasts a visit to another page.
 * @type {Status[]} */
const looks = [];

/** @param {Concern} concern */
function concernLine({ kind, count, ...names }) {
  const [group, topic] = [names.group ?? "", names.topic ?? ""];
  /** @type {Record<string, [string, string | null]>} */
  const lines = {
    disk_full: [t("The disk is full, so sends are refused"), null],
    disk_low: [t("The disk has only {0} left", showSize(count)), null],
    held_keys: [t("Order keys held up by a dead letter"), url`#/dead/${group}`],
    dead_letters: [t("Dead letters"), url`#/dead/${group}`],
    filter_conflict: [t("Members whose filter is not the group's"), url`#/groups/${group}`],
    no_consumer: [t("Messages waiting with no consumer"), url`#/groups/${group}`],
    paused: [t("Messages waiting in a paused group"), url`#/groups/${group}`],
    undecided: [t("Undecided transactions"), "#/transactions"],
  };
  const [text, href] = lines[kind];
  const parts = [h("b", {}, href ? count : "!"), h("span", {}, text), h("small", {}, [group, topic].filter(Boolean).join(" · "))];
  const className = `concern ${["disk_full", "held_keys", "dead_letters"].includes(kind) ? "grave" : ""}`;
  return href ? h("a", { href, className }, parts) : h("div", className, parts);
}

/** @type {(name: string, attributes: Record<string, string>) => SVGElement} */
const shape = (name, attributes) => {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
};

/** @type {(title: string, values: number[], write: (value: number) => string) => HTMLElement} */
const chart = (title, values, write) => {
  const [peak, width] = [Math.max(0, ...values), Math.max(values.length - 1, 15)];
  const points = values.map((value, place) => `${(100 * (width - values.length + 1 + place)) / width},${39 - (37 * value) / (peak || 1)}`);
  const picture = shape("svg", { viewBox: "0 0 100 40", preserveAspectRatio: "none", "aria-hidden": "true" });
  const area = points.length ? `${points[0].split(",")[0]},40 ${points.join(" ")} 100,40` : "";
  picture.append(shape("polygon", { points: area }), shape("polyline", { points: points.join(" ") }));
  return h("section", "card chart", h("h2", {}, title), h("b", {}, values.length ? write(values.at(-1) ?? 0) : "–"), h("small", {}, t("peak {0}", write(peak))), picture);
};

/** @type {(total: (look: Status) => number) => number[]} */
const rates = (total) =>
  looks.slice(1).map((look, place) => Math.max(0, total(look) - total(looks[place])) / (Math.max(1, Date.parse(look.at) - Date.parse(looks[place].at)) / 1000));

async function overviewPage() {
  const [trouble, attention, charts, totals] = [h("div"), h("div"), h("div", "charts"), h("div")];
  let shown = "";
  async function look() {
    /** @type {Status} */
    const status = await call("GET", "status");
    looks.splice(0, looks.push(status) - POINTS);
    const [concerns, more] = [JSON.stringify(status.concerns), status.concern_count - status.concerns.length];
    // Or a link would change under the pointer.
    if (concerns !== shown) {
      const calm = nothing(status.topics ? t("Nothing is stuck.") : t("There are no topics yet. One is made when a program first sends to it."));
      fill(attention, card(t("Needs attention"), status.concerns.length ? status.concerns.map(concernLine) : calm, more > 0 && nothing(t("and {0} more", more))));
    }
    shown = concerns;
    fill(charts,
      chart(t("In, a second"), rates((own) => own.released), showCount),
      chart(t("Finished, a second"), rates((own) => own.finished), showCount),
      chart(t("Backlog"), looks.map((own) => own.backlog), showCount),
      chart(t("Oldest waiting"), looks.map((own) => own.oldest_age_ms), showAge));
    fill(totals, card(null, facts([
      [t("Topics"), status.topics], [t("Groups"), status.groups], [t("Data size"), showSize(status.stored_bytes)], [t("Free on the disk"), showSize(status.free_bytes)],
    ])));
  }
  /** A broker that has very many groups is asked less often.
   * @param {number} pause */
  const watch = (pause) => setTimeout(async () => {
    if (!charts.isConnected) return;
    const start = performance.now();
    if (!document.hidden) await look().then(() => fill(trouble), (error) => void (error instanceof SignedOut ? show() : fill(trouble, complaint(error))));
    watch(Math.min(30_000, Math.max(LOOK_PERIOD_MS, 20 * (performance.now() - start))));
  }, pause);
  await look();
  watch(LOOK_PERIOD_MS / 4);
  return [heading(t("Overview")), trouble, attention, charts, totals];
}
