import type { ComponentChildren } from "preact";
import { pipelinePath } from "../api";
import { moment, NOTHING, relative } from "../format";

const TONES = {
  good: "running succeeded done completed live reading served",
  bad: "failed error parked lost",
  warn: "recovering interrupted warning leaving unserved late bad_data",
  busy: "created scheduling rescaling restarting stopping finishing leased ready catching_up switching",
};

export function toneOf(status: string) {
  const word = status.toLowerCase();
  return Object.entries(TONES).find(([, words]) => words.split(" ").includes(word))?.[0] ?? "calm";
}

export function Badge({ status, label }: { status: string; label?: string }) {
  return <span class={`badge ${toneOf(status)}`}>{label ?? status.replaceAll("_", " ")}</span>;
}

export function Time({ at }: { at?: string | null }) {
  if (!at) return <>{NOTHING}</>;
  return (
    <time dateTime={at}>
      {moment(at)} <span class="muted">{relative(at)}</span>
    </time>
  );
}

export function PipelineLink({ name }: { name: string }) {
  return <a href={`#${pipelinePath(name)}`}>{name}</a>;
}

export function Card(props: {
  title: string;
  tools?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.tools}
      </header>
      {props.children}
    </section>
  );
}

export function Facts({ of, look }: { of: Record<string, ComponentChildren>; look: string }) {
  return (
    <dl class={look}>
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Choice<T extends string>(props: {
  label: string;
  options: readonly T[];
  value: T;
  onChange: (value: T) => void;
}) {
  return (
    <div class="choice" role="group" aria-label={props.label}>
      {props.options.map((option) => (
        <button aria-pressed={option === props.value} onClick={() => props.onChange(option)}>
          {option}
        </button>
      ))}
    </div>
  );
}

export function Filter(props: { label: string; value: string; onChange: (text: string) => void }) {
  return (
    <input
      type="search"
      aria-label={props.label}
      placeholder={`${props.label}  ( / )`}
      value={props.value}
      onInput={(event) => props.onChange(event.currentTarget.value)}
    />
  );
}

export function matches(filter: string, ...texts: (string | null)[]) {
  return texts.join(" ").toLowerCase().includes(filter.trim().toLowerCase());
}
