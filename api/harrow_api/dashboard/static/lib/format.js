// Numbers and times, as people read them.

const two = (value) => String(Math.floor(value)).padStart(2, "0");
const counts = new Intl.NumberFormat();
const clocks = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const days = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const years = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric" });
const HALF_A_YEAR = 183 * 86400; // past it, a date without its year would mislead

export const number = (value) => counts.format(value);
export const plural = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
export const percent = (part) => `${Math.round(part * 100)}%`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  if (seconds < 10) return `${+Math.max(0, seconds).toFixed(seconds < 1 ? 2 : 1)}s`;
  if (seconds < 60) return `${Math.floor(seconds)}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds % 60)}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${two((seconds / 60) % 60)}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor(seconds / 3600) % 24}h`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  const value = size / 1024 ** power;
  return `${+value.toFixed(value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** The time of day, after the date unless that is today. A far time is only its date, with the year. */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  if (Math.abs(seconds - Date.now() / 1000) > HALF_A_YEAR) return years.format(date);
  const today = date.toDateString() === new Date().toDateString();
  return today ? clocks.format(date) : `${days.format(date)}, ${clocks.format(date)}`;
}

/** An argv as a shell would take it. */
export const commandLine = (argv) =>
  argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
