// Calls of the HTTP API, which is beside this page wherever that is mounted.

const BASE = location.pathname.replace(/\/?$/, "/v1/");
const TOKEN = `yizhan.token ${BASE}`;

class SignedOut extends Error {}

/** Makes a path whose values stay one segment or one parameter each.
 * @type {(parts: TemplateStringsArray, ...values: (string | number)[]) => string} */
const url = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @param {string} [authorization]
 * @returns {Promise<T>} */
async function call(method, path, body, authorization) {
  const token = sessionStorage.getItem(TOKEN);
  const credentials = authorization ?? (token && `Bearer ${token}`);
  const headers = credentials ? { authorization: credentials } : undefined;
  const response = await fetch(BASE + path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error(method === "GET" ? t("The server does not answer.") : t("The server does not answer, so this may or may not have been done."));
  });
  const reply = await response.json().catch(() => ({ detail: `${response.status} ${response.statusText}` }));
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Error)(reply.detail);
  return reply;
}

/** @type {<T>(path: string, after: string | null) => Promise<Page<T>>} */
const pageOf = (path, after) => call("GET", after ? `${path}${path.includes("?") ? "&" : "?"}${url`after=${after}`}` : path);
