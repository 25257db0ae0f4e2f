// Exporting and erasing all that the store holds on a subscriber.

import { useRef, useState } from "preact/hooks";
import { sendRequest, useResult } from "../../api.ts";
import { DownloadButton, Loaded } from "../../components/panel.tsx";
import { pluralize, sumBy } from "../../format.ts";

interface ErasureReport {
  /** The number of rows in each table. */
  tables: Record<string, number>;
  warnings: string[];
}

async function eraseSubscriber(subscriber: string): Promise<ErasureReport> {
  const options = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ subscriber }),
  };
  return (await sendRequest("erase", {}, options)).json();
}

export function PrivacyActions({ name, onErased }: { name: string; onErased: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [typedName, setTypedName] = useState("");
  const [attemptCount, setAttemptCount] = useState(0);
  const result = useResult(attemptCount > 0 ? String(attemptCount) : null, () => eraseSubscriber(name));
  const handleSubmit = (event: Event) => {
    event.preventDefault();
    setTypedName("");
    setAttemptCount(attemptCount + 1);
  };
  const renderReport = ({ tables, warnings }: ErasureReport) => (
    <div role="status">
      <p class="banner">Erased {pluralize(sumBy(Object.values(tables), Number), "row")}.</p>
      {warnings.map((warning) => (
        <p class="banner warning">{warning}</p>
      ))}
    </div>
  );
  return (
    <>
      <DownloadButton label="Export" fileName="subscriber.jsonl" path="export" query={{ subscriber: name }} />
      <button type="button" class="danger" onClick={() => dialog.current!.showModal()}>
        Erase…
      </button>
      <dialog ref={dialog} aria-label="Erase this subscriber" onClose={() => result.data && onErased()}>
        <form class="panel" onSubmit={handleSubmit}>
          <h2>Erase {name}</h2>
          <p>
            This deletes all that the store holds on this subscriber, and cannot be undone. Type the name to confirm.
          </p>
          <input
            aria-label="Name to erase"
            autocomplete="off"
            value={typedName}
            onInput={(event) => setTypedName(event.currentTarget.value)}
          />
          {attemptCount > 0 && <Loaded result={result}>{renderReport}</Loaded>}
          <div class="controls">
            <button class="danger" disabled={typedName.trim() !== name.trim()}>
              Erase permanently
            </button>
            <button type="button" onClick={() => dialog.current!.close()}>
              Close
            </button>
          </div>
        </form>
      </dialog>
    </>
  );
}
