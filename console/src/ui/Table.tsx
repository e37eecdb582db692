import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count } from "../format";

const ROWS_AT_A_TIME = 200;

/** `number` is set to the right; `text` and `code` wrap, and take the spare width. */
type Look = "number" | "text" | "code";
export type Column<T> = [heading: ComponentChildren, cell: (row: T) => ComponentChildren, Look?];

export function Table<T>(props: {
  rows: T[];
  columns: Column<T>[];
  keyOf?: (row: T) => string | number;
  empty?: ComponentChildren;
  /** On a narrow screen, long cells go below the others. */
  stacks?: boolean;
}) {
  const { rows, columns, keyOf } = props;
  const [limit, setLimit] = useState(ROWS_AT_A_TIME);
  if (!rows.length && props.empty) return <>{props.empty}</>;
  return (
    <div class="scroller">
      <table class={props.stacks ? "stacks" : undefined}>
        <thead>
          <tr>
            {columns.map(([heading, , look]) => (
              <th scope="col" class={look === "number" ? look : undefined}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map((row, index) => (
            <tr key={keyOf ? keyOf(row) : index}>
              {columns.map(([, cell, look]) => (
                <td class={look}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > limit && (
        <button class="more" onClick={() => setLimit(limit + ROWS_AT_A_TIME)}>
          Show more of {count(rows.length)}
        </button>
      )}
    </div>
  );
}

/** A column of whole numbers. */
export function counted<T>(heading: string, value: (row: T) => number): Column<T> {
  return [heading, (row) => count(value(row)), "number"];
}
