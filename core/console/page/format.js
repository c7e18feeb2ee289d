// Numbers and times, as people read them.

const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const WEEKDAY = new Intl.DateTimeFormat("en", { weekday: "short" });
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {number} value */
export function number(value) {
  return NUMBER.format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${number(count / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {number} amount */
export function dollars(amount) {
  return amount.toLocaleString("en", { style: "currency", currency: "USD" });
}

/** @param {number} ms */
export function duration(ms) {
  return ms < 1000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`;
}

/** @param {string} time */
export function fromNow(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  if (unit) return RELATIVE.format(Math.trunc(seconds / unit[1]), unit[0]);
  return seconds > 1 ? "in under a minute" : "just now";
}

/**
 * With its weekday, unless it is today.
 * @param {string | number} time
 * @param {"short" | "medium"} [timeStyle] Without seconds, or with.
 */
export function clock(time, timeStyle = "short") {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${WEEKDAY.format(date)} `;
  return day + date.toLocaleTimeString([], { timeStyle, hourCycle: "h23" });
}

/** @param {import("./shapes").Condition[]} conditions */
export function inWords(conditions) {
  return conditions.map(({ argument, values }) => `${argument} is ${values.join(" or ")}`).join(" and ");
}
