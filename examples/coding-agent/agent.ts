// In a project that is under version control:
//   TEST="node --test" stepwell run <this file> "Make the tests pass."
import { coder } from "./coder.ts";

export default await coder({ folder: ".", test: { language: "shell", code: process.env.TEST ?? "npm test" } });
