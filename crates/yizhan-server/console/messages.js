// Showing a message, and the lists of those that are not yet released.

const PREVIEW_CHARACTERS = 120;
const SHOWN_BYTES = 256 << 10;

/** @type {(message: Message) => Uint8Array} */
const bytesOf = ({ body, body_base64 }) =>
  body === undefined ? Uint8Array.from(atob(body_base64 ?? ""), (character) => character.charCodeAt(0)) : new TextEncoder().encode(body);

/** @param {Uint8Array} bytes */
function asHex(bytes) {
  return Array.from({ length: Math.ceil(bytes.length / 16) }, (_, row) => {
    const own = [...bytes.subarray(row * 16, row * 16 + 16)];
    const [digits, letters] = [own.map((byte) => byte.toString(16).padStart(2, "0")), own.map((byte) => (byte > 31 && byte < 127 ? String.fromCharCode(byte) : "."))];
    return `${(row * 16).toString(16).padStart(6, "0")}  ${digits.join(" ").padEnd(48)} ${letters.join("")}`;
  }).join("\n");
}

/** Indents JSON without reading its values, which would round an order number of over 53 bits.
 * @param {string} text */
function asJson(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    return { "{": `{${line()}`, "[": `[${line()}`, ",": `,${line()}`, "}": `${line()}}`, "]": `${line()}]`, ":": ": " }[token] ?? token.trim();
  });
}

/** @param {Message} message */
function bodyOf(message) {
  const [all, view] = [bytesOf(message), h("pre")];
  const bytes = all.subarray(0, SHOWN_BYTES);
  const text = new TextDecoder().decode(bytes);
  const json = asJson(text);
  /** @type {[string, () => string][]} */
  const forms = [["JSON", () => json ?? ""], [t("Text"), () => text], [t("Hex"), () => asHex(bytes)]];
  const tabs = forms.slice(json === null ? 1 : 0).map(([label, write]) => button(label, () => {
    tabs.forEach((tab) => (tab.ariaPressed = String(tab.textContent === label)));
    fill(view, write());
  }));
  tabs.at(message.body === undefined ? -1 : 0)?.click();
  const size = all.length > SHOWN_BYTES ? t("the first {0} of {1}", showSize(SHOWN_BYTES), showSize(all.length)) : showSize(all.length);
  return h("div", "body", h("div", "tabs", tabs, h("small", {}, size)), view);
}

/** @param {Message} message */
function details(message) {
  if (!message.id) return nothing(t("Its content is damaged or no longer stored."));
  /** @type {[string, Child][]} */
  const pairs = [
    [t("Id"), link("search", message.id)],
    [t("Topic"), link("topics", message.topic)],
    [t("Tag"), message.tag],
    [t("Keys"), message.keys?.join(", ")],
    [t("Order key"), message.order_key],
    ...Object.entries(message.properties ?? {}),
  ];
  return [facts(pairs.filter(([, value]) => value)), bodyOf(message)];
}

/** @returns {Column<Message>[]} */
function contentColumns() {
  /** @type {(message: Message) => string} */
  const preview = (own) => (own.id ? own.body?.slice(0, PREVIEW_CHARACTERS) ?? t("(binary)") : t("(damaged)")) || t("(empty)");
  return [
    [t("Keys"), (own) => own.keys?.join(", "), "clip short"],
    [t("Tag"), (own) => own.tag, "clip short"],
    [t("Body"), (own) => button(preview(own), () => tell(t("Message"), details(own)), "plain"), "clip"],
  ];
}

/** @param {string} topic */
function scheduledOf(topic) {
  /** @param {Unreleased} own */
  const cancel = (own) => ask(t("Withdraw"), { text: t("Withdraw 1 message, so that no group ever gets it?"), isGrave: true }, () =>
    call("POST", url`topics/${topic}/cancel`, { id: own.id }));
  /** @type {Column<Unreleased>[]} */
  const columns = [[t("Due"), (own) => showTime(own.due)], ...contentColumns(), ["", (own) => own.id && button(t("Withdraw"), () => cancel(own)), "number"]];
  return paged((after) => pageOf(url`topics/${topic}/scheduled?max=20`, after), columns, t("Nothing is scheduled."));
}

async function transactionsPage() {
  /** @type {(own: Unreleased, commit: boolean) => HTMLElement} */
  const decision = (own, commit) => {
    const title = commit ? t("Commit") : t("Roll back");
    const text = commit
      ? t("Release 1 message to the groups of {0}? Do so only if its transaction did commit.", own.topic)
      : t("Withdraw 1 message, so that no group ever gets it?");
    return button(title, () => ask(title, { text, isGrave: !commit }, () => call("POST", url`topics/${own.topic}/decide`, { id: own.id, commit })));
  };
  /** @type {Column<Unreleased>[]} */
  const columns = [
    [t("Stored"), (own) => showTime(own.stored_at)],
    [t("Topic"), (own) => link("topics", own.topic)],
    [t("Producer group"), (own) => own.producer_group],
    [t("Times asked"), (own) => own.checks, "number"],
    ...contentColumns(),
    ["", (own) => own.id && h("div", "actions", decision(own, true), decision(own, false))],
  ];
  return [heading(t("Undecided transactions")), card(null, await paged((after) => pageOf("transactions?max=50", after), columns, t("Every transaction has been decided.")))];
}
