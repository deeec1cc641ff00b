// What every page is made of. Text only ever goes in as text nodes, so it is never markup.

/** @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]> | string} properties A string is its class.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[K]} */
function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  return fill(element, ...children);
}

/** @type {<E extends Element>(element: E, ...children: Child[]) => E} */
const fill = (element, ...children) => {
  element.replaceChildren(...nodesOf(children));
  return element;
};

/** @type {(child: Child) => (Node | string)[]} */
const nodesOf = (child) => {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  return typeof child === "number" ? [showCount(child)] : child ? [child] : [];
};

/** @type {(page: string, name: string) => HTMLElement} */
const link = (page, name) => h("a", { href: url`#/${page}/${name}` }, name);

/** @type {(error: unknown) => HTMLElement} */
const complaint = (error) => h("p", { className: "complaint", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @type {(title: Child, ...actions: Child[]) => HTMLElement} */
const heading = (title, ...actions) => h("div", "heading", h("h1", {}, title), h("div", "actions", actions));

/** @type {(title: Child, ...children: Child[]) => HTMLElement} */
const card = (title, ...children) => h("section", "card", title && h("h2", {}, title), children);

/** @type {(text: string) => HTMLElement} */
const nothing = (text) => h("p", "nothing", text);

/** @type {(pairs: [string, Child][]) => HTMLElement} */
const facts = (pairs) => h("dl", "facts", pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** A button that is off while its work goes on, and that reports a failure.
 * @type {(label: string, work: () => unknown, className?: string) => HTMLButtonElement} */
const button = (label, work, className = "") => {
  const element = h("button", { type: "button", className }, label);
  element.onclick = async () => {
    element.disabled = true;
    try {
      await work();
    } catch (error) {
      if (error instanceof SignedOut) show();
      else tell(label, complaint(error));
    }
    element.disabled = false;
  };
  return element;
};

/** @type {<T>(columns: Column<T>[], rows: T[]) => HTMLElement} */
const table = (columns, rows) =>
  h("div", "scroller", h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, , className]) => h("th", className ?? "", title)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, columns.map(([title, cell, className]) => {
      const element = h("td", className ?? "", cell(row));
      element.dataset.title = title;
      return element;
    }))))));

/** A list that shows one page at a time.
 * @template T
 * @param {(after: string | null) => Promise<Page<T>>} fetchPage
 * @param {Column<T>[]} columns
 * @param {string} ifEmpty */
async function paged(fetchPage, columns, ifEmpty) {
  const box = h("div");
  /** @param {(string | null)[]} trail Where each page up to this one starts. */
  async function turn(trail) {
    const { items, next } = await fetchPage(trail.at(-1) ?? null);
    const back = trail.length > 1 && button(t("Previous"), () => turn(trail.slice(0, -1)));
    const forward = next && button(t("Next"), () => turn([...trail, next]));
    const empty = nothing(next ? t("Nothing matches so far. There is more to look through.") : ifEmpty);
    fill(box, items.length ? table(columns, items) : empty, (back || forward) && h("div", "pager", back, forward));
  }
  await turn([null]);
  return box;
}

/** @type {(title: string, ...children: Child[]) => HTMLDialogElement} */
const dialog = (title, ...children) => {
  const element = h("dialog", { ariaLabel: title, onclose: () => element.remove() }, h("h2", {}, title), children);
  document.body.append(element);
  element.showModal();
  return element;
};

/** @type {(title: string, ...children: Child[]) => void} */
const tell = (title, ...children) => {
  const element = dialog(title, children, h("div", "actions", button(t("Close"), () => element.close())));
};

/** @param {Field} field */
function input({ name, label, value = "", hint, type = "text", required, choices }) {
  const control = choices
    ? h("select", { name }, choices.map(([value, text]) => h("option", { value }, text)))
    : type === "area" ? h("textarea", { name, rows: 5 }) : h("input", { name, type, required, spellcheck: false, autocomplete: "off" });
  if (value || !choices) control.value = value;
  return h("label", {}, label, control, hint && h("small", {}, hint));
}

/** A form that shows a refusal, and keeps what was typed.
 * @param {Field[]} fields
 * @param {Child} actions
 * @param {(values: Record<string, string>) => Promise<unknown>} submit */
function form(fields, actions, submit) {
  const [problem, all] = [h("div"), h("fieldset", {}, fields.map(input))];
  const element = h("form", {}, all);
  all.append(problem, h("div", "actions", actions));
  element.onsubmit = async (event) => {
    event.preventDefault();
    const values = [...new FormData(element)].map(([name, value]) => [name, name === "body" ? value : String(value).trim()]);
    all.disabled = true;
    await submit(Object.fromEntries(values)).catch((error) => fill(problem, complaint(error)));
    all.disabled = false;
  };
  return element;
}

/** Asks in a dialog, does the work, and shows the page afresh.
 * @param {string} title
 * @param {{ text?: string, fields?: Field[], isGrave?: boolean }} question
 * @param {(values: Record<string, string>) => Promise<unknown>} work */
function ask(title, { text, fields = [], isGrave }, work) {
  const actions = [button(t("Cancel"), () => element.close()), h("button", isGrave ? "danger solid" : "solid", title)];
  const element = dialog(title, text && h("p", {}, text), form(fields, actions, async (values) => {
    await work(values);
    element.close();
    await show();
  }));
}
