// Controls that change the broker. A read-only token disables them all.

import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { useReadOnly } from "../api/session";
import { useAction } from "../lib/action";
import { Cell, useCell } from "../lib/cell";
import { refresh } from "../lib/poll";
import { submitting } from "../ui/controls";
import { Icon, type IconName } from "../ui/Icon";
import { Failure } from "../ui/states";
import { Text } from "../ui/Text";
import { toast } from "../ui/toast";

export const readOnlyHint = "This token is read-only";

interface Question {
  /** Of the button, and of the one that confirms. */
  label: string;
  title: string;
  /** The id, topic or name that it is done to. */
  subject: string;
  /** Whether something is lost for good. */
  danger?: boolean;
  /** Makes the change, and says how it went. */
  act: () => Promise<string>;
  /** What will follow. */
  children: ComponentChildren;
}

// The question is kept apart from its button, so that it cannot change or vanish under the
// reader when the page is refreshed.
const asked = new Cell<Question | undefined>(undefined);
addEventListener("hashchange", () => (asked.value = undefined));

interface ChangeProps extends Question {
  icon?: IconName;
  small?: boolean;
  disabled?: boolean;
}

/** A button that asks first. */
export function Change({ icon, small, disabled, ...question }: ChangeProps) {
  const readOnly = useReadOnly();
  return (
    <button
      type="button"
      class={`button ${question.danger ? "danger" : ""} ${small ? "small" : ""}`}
      disabled={readOnly || disabled}
      title={readOnly ? readOnlyHint : undefined}
      onClick={() => (asked.value = { ...question })}
    >
      {icon && <Icon name={icon} />}
      {question.label}
    </button>
  );
}

/** A button that loses nothing, and so does not ask. */
export function HarmlessChange({ icon, label, act }: Pick<Question, "label" | "act"> & { icon: IconName }) {
  const readOnly = useReadOnly();
  const { run, busy } = useAction(async () => {
    try {
      toast("good", await act());
    } catch (error) {
      toast("bad", (error as Error).message);
    }
    refresh();
  });
  return (
    <button
      type="button"
      class="button small"
      disabled={readOnly || busy}
      title={readOnly ? readOnlyHint : undefined}
      onClick={run}
    >
      <Icon name={icon} />
      {label}
    </button>
  );
}

/** Where the questions appear. */
export function Confirmation() {
  const question = useCell(asked);
  return question ? <Dialog key={question} question={question} /> : null;
}

function Dialog({ question }: { question: Question }) {
  const { label, title, subject, danger, act, children } = question;
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  const close = () => dialog.current?.close();
  const { run, busy, error } = useAction(async () => {
    try {
      toast("good", await act());
      close();
    } catch (error) {
      if (!dialog.current?.open) toast("bad", (error as Error).message);
      throw error;
    } finally {
      refresh();
    }
  });
  // The browser tells of a close later, by when another question may have been asked.
  function closed() {
    if (asked.value === question) asked.value = undefined;
  }
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={closed}>
      <form class="stack" onSubmit={submitting(run)}>
        <h2 id={heading}>{title}</h2>
        <div class="subject">
          <Text value={subject} />
        </div>
        <p>{children}</p>
        <Failure error={error} />
        <div class="row">
          <button type="button" class="button" autofocus onClick={close}>
            {busy ? "Close" : "Cancel"}
          </button>
          <button class={`button primary ${danger ? "danger" : ""}`} disabled={busy}>
            {label}
          </button>
        </div>
      </form>
    </dialog>
  );
}
