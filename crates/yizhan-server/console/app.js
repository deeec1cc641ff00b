// The frame around the pages, and which page the address names.

/** For each first segment of an address: its place in the menu, its page, and the page of one thing in it.
 * @type {Record<string, [string | null, () => Promise<Child>, ((name: string, query: URLSearchParams) => Promise<Child>)?]>} */
const PAGES = {
  "": [t("Overview"), overviewPage],
  topics: [t("Topics"), topicsPage, topicPage],
  groups: [t("Groups"), groupsPage, groupPage],
  dead: [t("Dead letters"), deadGroupsPage, deadPage],
  transactions: [t("Transactions"), transactionsPage],
  keys: [t("Access keys"), keysPage],
  search: [null, overviewPage, searchPage],
};

const [menu, content] = [h("nav"), h("main")];
const signOut = button(t("Sign out"), () => (sessionStorage.removeItem(TOKEN), location.reload()), "plain");
let latestShowing = 0;

async function show() {
  const [showing, [path, query]] = [++latestShowing, location.hash.split("?")];
  const [, section = "", name] = path.split("/");
  const [, ofAll, ofOne] = Object.hasOwn(PAGES, section) ? PAGES[section] : PAGES[""];
  fill(menu, Object.entries(PAGES).map(([own, [title]]) => title && h("a", { href: `#/${own}`, ariaCurrent: own === section ? "page" : null }, title)));
  content.ariaBusy = "true";
  const making = async () => (name && ofOne ? ofOne(decodeURIComponent(name), new URLSearchParams(query)) : ofAll());
  const page = await making().catch((error) => (error instanceof SignedOut ? signInPage() : card(null, complaint(error))));
  if (showing !== latestShowing) return;
  fill(content, page).ariaBusy = "false";
  signOut.hidden = !sessionStorage.getItem(TOKEN);
}

function searchBox() {
  const wanted = h("input", { type: "search", required: true, placeholder: t("Message id or key"), ariaLabel: t("Message id or key") });
  const element = h("form", { role: "search" }, wanted);
  element.onsubmit = (event) => {
    event.preventDefault();
    history.pushState(null, "", url`#/search/${wanted.value.trim()}`);
    show();
  };
  return element;
}

/** With none chosen, the system's holds.
 * @param {string | null} scheme */
function applyScheme(scheme) {
  if (scheme) localStorage.setItem("yizhan.scheme", scheme);
  document.documentElement.dataset.scheme = scheme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
}

applyScheme(localStorage.getItem("yizhan.scheme"));
document.documentElement.lang = language;
document.title = t("Yizhan");
document.body.append(h("header", {}, h("a", { href: "#/", className: "brand" }, t("Yizhan")), menu, searchBox(), h("div", "actions",
  button(language === "en" ? "中文" : "English", () => (localStorage.setItem("yizhan.language", language === "en" ? "zh-CN" : "en"), location.reload()), "plain"),
  Object.assign(button("◐", () => applyScheme(document.documentElement.dataset.scheme === "dark" ? "light" : "dark"), "plain"), { ariaLabel: t("Light or dark") }),
  signOut)), content);
addEventListener("hashchange", () => {
  document.querySelectorAll("dialog").forEach((own) => own.close());
  scrollTo(0, 0);
  show();
});
show();
