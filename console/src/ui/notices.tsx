// The loading, empty and error states that every page shares.
import type { ComponentChildren } from "preact";
import { ApiError } from "../api";
import type { Loading } from "../hooks";

interface Children {
  children?: ComponentChildren;
}

export function Problem({ children }: Children) {
  return (
    <div class="notice bad" role="alert">
      {children}
    </div>
  );
}

export function Failure({ error }: { error?: Error }) {
  return error ? (
    <Problem>
      <pre>{error.message}</pre>
    </Problem>
  ) : null;
}

export function Empty({ title, children }: Children & { title: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Loaded<T>(props: { from: Loading<T>; children: (data: T) => ComponentChildren }) {
  const { data, error } = props.from;
  if (error && (data === undefined || (error instanceof ApiError && error.status === 404))) {
    return <Failure error={error} />;
  }
  if (data === undefined) {
    return (
      <div class="empty loading" role="status">
        Loading…
      </div>
    );
  }
  return (
    <>
      {error && (
        <div class="notice warn stale" role="alert">
          {error.message} What is shown may be out of date. Trying again…
        </div>
      )}
      {props.children(data)}
    </>
  );
}
