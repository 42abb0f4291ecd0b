// What is wrong with nodes, in their own words. Later versions may have kinds that this one does not know.

import type { Fault } from "../api/types";
import type { Tone } from "../ui/figures";
import { Notice, Said } from "../ui/states";
import { Text } from "../ui/Text";

export const faultTone = ({ kind }: Fault): Tone => (kind === "lost" ? "bad" : "warn");

/** As it is among a cluster's problems. */
export const faultLine = ({ node, cause, remedy }: Fault) => `${node}: ${cause}; ${remedy}`;

export function Faults({ faults }: { faults: Fault[] }) {
  return (
    <>
      {faults.map((fault) => (
        <Notice tone={faultTone(fault)}>
          <strong>
            <Text lines value={`Fault on ${fault.node}: ${fault.cause}.`} />
          </strong>{" "}
          <Said text={fault.remedy} />
        </Notice>
      ))}
    </>
  );
}
