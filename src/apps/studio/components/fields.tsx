import "./fields.css";
import { isObject } from "../../../util/json.ts";
import { displayText, humanize } from "../format.ts";

/** A value for someone who does not read JSON. Nothing of it is left out. */
export function Fields({ of }: { of: unknown }) {
  if (Array.isArray(of))
    return of.length > 0 ? (
      <ol class="items">
        {of.map((item, index) => (
          <li key={index}>
            <Fields of={item} />
          </li>
        ))}
      </ol>
    ) : (
      <>None</>
    );
  if (!isObject(of))
    return <span class="plain">{typeof of === "boolean" ? (of ? "Yes" : "No") : displayText(of)}</span>;
  return (
    <dl class="fields">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{humanize(displayText(name))}</dt>
          <dd>
            <Fields of={value} />
          </dd>
        </div>
      ))}
    </dl>
  );
}
