// stepwell run examples/patterns/sub-questions.ts "Is a copy of Dune free, and is the library open on Sunday?"
import { subQuestions } from "stepwell/patterns";
import { catalogue, reception } from "./staff.ts";

export default subQuestions({ name: "enquiries", instructions: "Be brief.", members: { catalogue, reception } });
