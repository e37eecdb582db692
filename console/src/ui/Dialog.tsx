import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { refresh, useAction } from "../hooks";
import { Failure } from "./notices";

interface Props {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
  /** The label of the button that does `act`. */
  verb?: string;
  act?: (form: FormData) => Promise<unknown>;
  dangerous?: boolean;
  wide?: boolean;
}

/** It stays open, with the server's reason, if the action is refused. */
export function Dialog({ title, onClose, children, verb, act, dangerous, wide }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const action = useAction();
  useLayoutEffect(() => dialog.current!.showModal(), []);
  const close = () => dialog.current?.close();

  function submit(event: SubmitEvent) {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    action.run(async () => {
      await act?.(form);
      refresh();
      close();
    });
  }

  return (
    <dialog
      ref={dialog}
      class={wide ? "wide" : undefined}
      aria-label={title}
      onClose={onClose}
      onCancel={(event) => action.busy && event.preventDefault()}
    >
      <form onSubmit={submit}>
        <h2>{title}</h2>
        {children}
        <Failure error={action.error} />
        <footer>
          <button type="button" disabled={action.busy} onClick={close}>
            {act ? "Go back" : "Close"}
          </button>
          {act && (
            <button class={dangerous ? "danger" : "primary"} aria-busy={action.busy}>
              {verb}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

export function Option(props: {
  type?: "radio";
  name: string;
  value?: string;
  label: string;
  chosen?: boolean;
  required?: boolean;
  onChange?: (isChosen: boolean) => void;
  children?: ComponentChildren;
}) {
  const { name, value, chosen, required } = props;
  return (
    <label class="option">
      <input
        type={props.type ?? "checkbox"}
        {...{ name, value, required }}
        defaultChecked={chosen}
        onChange={(event) => props.onChange?.(event.currentTarget.checked)}
      />
      <span>
        {props.label}
        <small>{props.children}</small>
      </span>
    </label>
  );
}
