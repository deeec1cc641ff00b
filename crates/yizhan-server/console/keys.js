// Access keys, and signing in with one.

/** Only the token is kept, and only by this tab.
 * @type {(name: string, secret: string) => Promise<void>} */
const signIn = async (name, secret) => {
  const pair = btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${secret}`)));
  /** @type {{ token: string }} */
  const { token } = await call("POST", "tokens", undefined, `Basic ${pair}`);
  sessionStorage.setItem(TOKEN, token);
};

function signInPage() {
  const fields = [{ name: "name", label: t("Access key"), required: true }, { name: "secret", label: t("Secret"), type: "password", required: true }];
  return h("div", "narrow", card(t("Sign in"), form(fields, h("button", "solid", t("Sign in")), ({ name, secret }) => signIn(name, secret).then(show))));
}

/** @param {boolean} isFirst */
function createKey(isFirst) {
  /** @type {[string, string][]} */
  const choices = [["send,consume", t("Send and consume")], ["send", t("Send")], ["consume", t("Consume")], ["admin", t("Administer")], ["send,consume,admin", t("Everything")]];
  const hint = t("Names with commas between them. One can end in *.");
  const rights = [{ name: "allow", label: t("Rights"), choices }, { name: "topics", label: t("Topics"), value: "*", hint }, { name: "groups", label: t("Groups"), value: "*", hint }];
  const text = isFirst ? t("From the first key on, every program needs one, and those without are cut off at once. This one has every right.") : undefined;
  const fields = [{ name: "name", label: t("Name"), required: true }, ...(isFirst ? [] : rights)];
  ask(t("Create key"), { text, fields, isGrave: isFirst }, async ({ name, ...lists }) => {
    /** @type {{ secret: string }} */
    const { secret } = await call("POST", "keys", { name, ...Object.fromEntries(Object.entries(lists).map(([name, list]) => [name, parseList(list)])) });
    tell(t("The secret of {0}", name), h("p", {}, t("Copy it now. It is not shown again.")), h("pre", "secret", secret));
    if (isFirst) await signIn(name, secret);
  });
}

async function keysPage() {
  /** @type {{ items: Key[] }} */
  const { items } = await call("GET", "keys");
  /** @param {string} name */
  const revoke = (name) => ask(t("Revoke"), { text: t("Revoke {0}, and cut off all that uses it?", name), isGrave: true }, () => call("DELETE", url`keys/${name}`));
  /** @type {Record<string, string>} */
  const words = { send: t("Send"), consume: t("Consume"), admin: t("Administer") };
  /** @type {Column<Key>[]} */
  const columns = [
    [t("Access key"), (own) => own.name],
    [t("Rights"), (own) => own.allow.map((right) => words[right]).join(", ")],
    [t("Topics"), (own) => own.topics.join(", "), "wrap"],
    [t("Groups"), (own) => own.groups.join(", "), "wrap"],
    ["", (own) => button(t("Revoke"), () => revoke(own.name), "danger"), "number"],
  ];
  const list = await paged(pagesIn(items), columns, t("There are no keys, so whoever can open this page can do everything."));
  return [heading(t("Access keys"), button(t("Create key"), () => createKey(items.length === 0), "solid")), card(null, list)];
}
