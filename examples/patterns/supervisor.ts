// stepwell run examples/patterns/supervisor.ts "Is a copy of Dune free in our library?"
import { supervisor } from "stepwell/patterns";
import { catalogue, reception } from "./staff.ts";

export default supervisor({ name: "head", members: { ask_cataloguer: catalogue, ask_receptionist: reception } });
