// Numbers, times and commands, for people.

export const count = (number) => number.toLocaleString('en');

const compactly = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
export const compact = (number) => compactly.format(number);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** In PostgreSQL's units. */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

export const duration = (us) =>
  us < 1000 ? `${Math.round(us)} µs` : `${Number((us / 1000).toPrecision(2))} ms`;

const formatter = (options) => {
  const { format } = new Intl.DateTimeFormat('en', { hourCycle: 'h23', ...options });
  return (time) => format(new Date(time));
};
const DAY = { month: 'short', day: 'numeric' };
const CLOCK = { hour: '2-digit', minute: '2-digit' };
export const moment = formatter({ ...DAY, ...CLOCK, second: '2-digit' });
export const clock = formatter({ ...CLOCK, second: '2-digit' });
const dayAndMinute = formatter({ ...DAY, ...CLOCK });
export const axisTime = (time, spanMs) => (spanMs > 12 * 3600e3 ? dayAndMinute : clock)(time);

const forShell = (word) =>
  /^[\w/.@:=,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** Words that are empty or false are left out. */
export const command = (...words) =>
  ['varve', ...words.flat().filter(Boolean).map(String).map(forShell)].join(' ');
