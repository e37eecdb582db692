export const NOTHING = "–";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value: number) => whole.format(value);
export const compact = (value: number) =>
  short.format(value < 10 ? Number(value.toPrecision(2)) : value);
export const rate = (value: number) => `${compact(value)}/s`;
export const percent = (share: number) => `${Math.round(share * 100)}%`;
export const words = (name: string) => name.replaceAll("_", " ");
export const listed = (names: string[]) => new Intl.ListFormat("en-GB").format(names);
export const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export function plural(amount: number, noun: string) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function bytes(value: number) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), units.length - 1);
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

export function duration(seconds: number): string {
  if (seconds < 0) return `-${duration(-seconds)}`;
  if (seconds < 10) return `${Number(seconds.toPrecision(2))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${count(Math.round(seconds / 86_400))} d`;
}

/** In UTC, as event times are. */
export function moment(time: string | number) {
  return new Date(time).toISOString().slice(0, 19).replace("T", " ");
}

export function relative(time: string) {
  const seconds = Math.round((Date.now() - Date.parse(time)) / 1000);
  return seconds < 0 ? `in ${duration(-seconds)}` : `${duration(seconds)} ago`;
}

export function orNothing<T>(value: T | null | undefined, show: (value: T) => string = String) {
  return value === null || value === undefined ? NOTHING : show(value);
}
