// Words, numbers and times, in the reader's language.

const language = localStorage.getItem("yizhan.language") ?? (navigator.language.startsWith("zh") ? "zh-CN" : "en");

/** Translates a sentence, and fills in its `{0}`, `{1}` and so on.
 * @type {(english: string, ...parts: (string | number)[]) => string} */
const t = (english, ...parts) =>
  ((language === "zh-CN" && CHINESE[english]) || english).replace(/\{(\d)\}/g, (_, place) => {
    const part = parts[Number(place)];
    return typeof part === "number" ? showCount(part) : part;
  });

/** @type {(count: number) => string} */
const showCount = (count) => count.toLocaleString(language, { maximumFractionDigits: count < 10 ? 1 : 0 });

/** @param {number} bytes */
function showSize(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${showCount(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {[string, number][]} */
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000], ["ms", 1]];

/** In the largest unit that is exact, as the command line takes it.
 * @param {number} ms */
function showDuration(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= size && ms % size === 0) ?? UNITS[3];
  return `${ms / size}${unit}`;
}

/** Rounded down to one unit.
 * @param {number} ms */
function showAge(ms) {
  const [unit, size] = UNITS.slice(0, 3).find(([, size]) => ms >= 2 * size) ?? UNITS[3];
  return `${Math.floor(Math.max(ms, 0) / size)}${unit}`;
}

/** @param {string} text */
function parseDuration(text) {
  const [, number, unit] = text.normalize("NFKC").trim().match(/^([\d.]+)\s*(ms|s|m|h|d)$/) ?? [];
  const ms = Math.round(Number(number) * (UNITS.find(([own]) => own === unit)?.[1] ?? NaN));
  if (Number.isNaN(ms)) throw new Error(t("Write a number with ms, s, m, h or d, such as 30s."));
  return ms;
}

/** Items with commas of either script between them.
 * @type {(text: string) => string[]} */
const parseList = (text) => text.split(/[,，、]/).map((item) => item.trim()).filter(Boolean);

/** In the reader's time zone.
 * @type {(time: string | null | undefined) => string} */
const showTime = (time) => (time ? new Date(time).toLocaleString("sv-SE") : "");
