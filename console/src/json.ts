// Users' values, with every digit that they came with: a BIGINT does not fit a JavaScript number.

declare global {
  interface JSON {
    rawJSON(text: string): object;
  }
}

export function parseExactly<T>(text: string): T {
  return JSON.parse(text, (_key, value, context?: { source?: string }) =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : JSON.stringify(value);
}
