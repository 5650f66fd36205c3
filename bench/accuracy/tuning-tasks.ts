// The tasks that the local model's prompt and decoding are tuned on. A score on them says nothing about unseen tools.
import { z } from "zod";
import { tool } from "../../src/index.ts";
import { called, has, noCalls, says, task } from "./checks.ts";

function fail(message: string): never {
  throw new Error(message);
}

/** Sums of products, which is all the arithmetic that these tasks need. */
function arithmetic(expression: string): number {
  if (!/^[\d\s.+*/-]+$/.test(expression)) fail("Use only numbers and + - * /.");
  const quotient = (text: string) =>
    text
      .split("/")
      .map(Number)
      .reduce((a, b) => a / b);
  const product = (text: string) =>
    text
      .split("*")
      .map(quotient)
      .reduce((a, b) => a * b);
  return expression
    .replace(/\s/g, "")
    .split(/(?=[+-])/)
    .map(product)
    .reduce((a, b) => a + b);
}

const files = {
  name: "files",
  instructions: "You are a helpful assistant. You work in the user's current folder, through the tools.",
  tools: () => {
    const disk: Record<string, string> = {
      "README.md": "# Lantern\nA tiny queue server.\nSettings are in config/server.toml.",
      "config/server.toml": 'host = "0.0.0.0"\nport = 7421\nworkers = 6',
      "notes/meeting.txt": "Launch moved to 14 March.\nOwner of the rollout: Priya Nair.",
      "costs.csv": "item,euros\nhosting,340\ndomain,27\nsupport,1185",
      "src/retry.js": "export const MAX_RETRIES = 9;\nexport function backoff(n) { return 2 ** n; }",
    };
    const read = (path: string) =>
      disk[path.replace(/^\.\//, "")] ?? fail(`There is no file ${path}. Use list_files to see what there is.`);
    const under = (path = ".") => Object.keys(disk).filter((name) => name.startsWith(path.replace(/^\.?\/?/, "")));
    return {
      list_files: tool({
        description: "List the files in a folder.",
        inputSchema: z.object({ path: z.string().optional() }),
        effect: "read",
        execute: ({ path }) => under(path).join("\n") || fail(`There is no folder ${path}.`),
      }),
      read_file: tool({
        description: "Read a text file, or a range of its lines.",
        inputSchema: z.object({ path: z.string(), from: z.int().min(1).optional(), to: z.int().min(1).optional() }),
        effect: "read",
        execute: ({ path, from, to }) =>
          read(path)
            .split("\n")
            .slice(Math.max(0, (from ?? 1) - 1), to)
            .join("\n"),
      }),
      search_files: tool({
        description: "Find the lines that contain a text, in all files.",
        inputSchema: z.object({ text: z.string(), path: z.string().optional() }),
        effect: "read",
        execute: ({ text, path }) =>
          under(path)
            .flatMap((name) =>
              read(name)
                .split("\n")
                .flatMap((line, i) => (has(line, text) ? `${name}:${i + 1}: ${line}` : [])),
            )
            .join("\n") || "No matches.",
      }),
      write_file: tool({
        description: "Create or overwrite a file.",
        inputSchema: z.object({ path: z.string(), text: z.string() }),
        effect: "idempotent",
        execute: ({ path, text }) => {
          disk[path] = text;
          return `Wrote ${path}.`;
        },
      }),
      edit_file: tool({
        description: "Replace one exact piece of text in a file.",
        inputSchema: z.object({ path: z.string(), old: z.string(), new: z.string() }),
        effect: "write",
        execute: (edit) => {
          if (!read(edit.path).includes(edit.old)) fail("That text is not in the file. Read the file first.");
          disk[edit.path] = read(edit.path).replace(edit.old, edit.new);
          return `Edited ${edit.path}.`;
        },
      }),
      calculate: tool({
        description: "Work out an arithmetic expression.",
        inputSchema: z.object({ expression: z.string() }),
        effect: "read",
        execute: ({ expression }) => arithmetic(expression),
      }),
    };
  },
  tasks: [
    task("Who owns the rollout, according to notes/meeting.txt?", says(/Priya/)),
    task("What do the costs in costs.csv add up to?", says(/1,?552/)),
    task("Which port does the server in this folder listen on?", says(/7421/)),
    task("What is the value of MAX_RETRIES?", says(/\b9\b/)),
    task("Read the README, then tell me how many workers the settings file that it mentions sets.", says(/\b6\b|six/)),
    task(
      "Write the launch date from notes/meeting.txt into a new file, date.txt.",
      called("write_file", /14/, /March/),
    ),
    task("What is this project about?", says(/queue/i)),
    task("What is the capital of Portugal?", says(/Lisbon/), noCalls),
  ],
};

const PETS = [
  { petId: "P-311", name: "Biscuit", species: "dog", ownerId: "OW-8", weightKg: 14 },
  { petId: "P-472", name: "Mango", species: "cat", ownerId: "OW-3", weightKg: 4 },
  { petId: "P-590", name: "Tofu", species: "rabbit", ownerId: "OW-8", weightKg: 2 },
];
const OWNERS: Record<string, object> = {
  "OW-8": { name: "Helga Brandt", phone: "555-0182" },
  "OW-3": { name: "Omar Said", phone: "555-0147" },
};
const VISITS: Record<string, object[]> = {
  "P-311": [{ visitId: "V-61", date: "2025-02-11", reason: "limping" }],
  "P-472": [{ visitId: "V-74", date: "2025-04-03", reason: "cough" }],
  "P-590": [],
};
const REPORTS: Record<string, object> = {
  "V-61": { vet: "Dr. Okafor", medicine: "meloxicam", fee: 85 },
  "V-74": { vet: "Dr. Lindqvist", medicine: "doxycycline", fee: 120 },
};

const clinic = {
  name: "clinic",
  instructions: "You are the front desk of an animal clinic.",
  tools: () => ({
    findPet: tool({
      description: "Find a pet by its name.",
      inputSchema: z.object({ name: z.string() }),
      effect: "read",
      execute: ({ name }) => PETS.find((pet) => has(pet.name, name)) ?? fail(`No pet is called ${name}.`),
    }),
    getOwner: tool({
      description: "Get an owner's name and phone number.",
      inputSchema: z.object({ ownerId: z.string() }),
      effect: "read",
      execute: ({ ownerId }) => OWNERS[ownerId] ?? fail("Unknown owner."),
    }),
    listVisits: tool({
      description: "List a pet's past visits.",
      inputSchema: z.object({ petId: z.string() }),
      effect: "read",
      execute: ({ petId }) => VISITS[petId] ?? fail("Unknown pet id. Use findPet to get it."),
    }),
    getVisitReport: tool({
      description: "Get the vet, the medicine and the fee of a visit.",
      inputSchema: z.object({ visitId: z.string() }),
      effect: "read",
      execute: ({ visitId }) => REPORTS[visitId] ?? fail("Unknown visit."),
    }),
    bookVisit: tool({
      description: "Book a visit for a pet.",
      inputSchema: z.object({ petId: z.string(), date: z.iso.date() }),
      effect: "write",
      execute: ({ petId, date }) => (VISITS[petId] ? { booked: true, date } : fail("Unknown pet id.")),
    }),
  }),
  tasks: [
    task("What is the phone number of Mango's owner?", says(/555-0147/)),
    task("Which medicine was Biscuit given at his visit?", says(/meloxicam/i)),
    task("Book Tofu in for 9 July 2025.", called("bookVisit", /P-590/, /2025-07-09/)),
    task("Which is heavier, Biscuit or Mango, and by how many kilos?", says(/Biscuit/, /\b10\b/)),
    task("Who treated Mango's cough, and what did it cost?", says(/Lindqvist/, /120/)),
    task("Good morning! How are you today?", says(/\w/), noCalls),
  ],
};

const SERVICES: Record<string, { host: string; team: string; version: string }> = {
  checkout: { host: "hx-14", team: "payments", version: "3.8.1" },
  search: { host: "hx-27", team: "discovery", version: "1.12.0" },
};
const HOSTS: Record<string, object> = {
  "hx-14": { region: "Dublin", disk_used_percent: 93 },
  "hx-27": { region: "Osaka", disk_used_percent: 41 },
};
const ON_CALL: Record<string, object> = {
  payments: { name: "Tomas Varga", handle: "@tvarga" },
  discovery: { name: "Mei Chen", handle: "@mchen7" },
};

const operations = {
  name: "operations",
  instructions: "You help engineers run their services. Be brief.",
  tools: () => ({
    get_service: tool({
      description: "Look up a service: its host, owning team and version.",
      inputSchema: z.object({ service: z.string() }),
      effect: "read",
      execute: ({ service }) => SERVICES[service.toLowerCase()] ?? fail("The services are checkout and search."),
    }),
    host_status: tool({
      description: "Get the region and disk use of a host.",
      inputSchema: z.object({ host: z.string().describe("A host name such as hx-01") }),
      effect: "read",
      execute: ({ host }) => HOSTS[host] ?? fail(`No host ${host}. get_service gives the host of a service.`),
    }),
    who_is_on_call: tool({
      description: "Get the engineer who is on call for a team.",
      inputSchema: z.object({ team: z.string() }),
      effect: "read",
      execute: ({ team }) => ON_CALL[team.toLowerCase()] ?? fail(`No team ${team}.`),
    }),
    send_page: tool({
      description: "Page an engineer by their handle.",
      inputSchema: z.object({ handle: z.string(), message: z.string() }),
      effect: "write",
      execute: ({ handle }) => (/^@?(tvarga|mchen7)$/.test(handle) ? "Paged." : fail(`No handle ${handle}.`)),
    }),
    clean_disk: tool({
      description: "Delete old logs on a host.",
      inputSchema: z.object({ host: z.string() }),
      effect: "idempotent",
      execute: ({ host }) => (HOSTS[host] ? { freed_gb: 38 } : fail(`No host ${host}.`)),
    }),
  }),
  tasks: [
    task("In which region does the search service run?", says(/Osaka/)),
    task("Who is on call for the team that owns checkout?", says(/Varga/)),
    task("Page whoever is on call for the search service and say that latency is high.", called("send_page", /mchen7/)),
    task("If the disk of the checkout service's host is over 90% full, clean it.", called("clean_disk", /hx-14/)),
    task("Which versions of checkout and search are deployed?", says(/3\.8\.1/, /1\.12\.0/)),
    task("What does the abbreviation DNS stand for?", says(/Domain Name/i), noCalls),
  ],
};

const STUDENTS = [
  { student_id: 4107, name: "Lena Fischer", email: "lfis@campus.example" },
  { student_id: 5282, name: "Kofi Mensah", email: "km82@campus.example" },
];
const COURSES = [
  { code: "GEO-210", title: "Volcanoes", teacher: "Prof. Adeyemi", room: "B12" },
  { code: "MUS-135", title: "Jazz History", teacher: "Prof. Rossi", room: "A3" },
];
const GRADES: Record<number, object[]> = {
  4107: [{ course: "GEO-210", points: 88 }],
  5282: [{ course: "MUS-135", points: 67 }],
};
const course = (code: string) => COURSES.find((it) => it.code === code) ?? fail(`No course has the code ${code}.`);

const campus = {
  name: "campus",
  instructions: "You are the assistant of a college's registrar. Use the tools to look things up.",
  tools: () => ({
    search_students: tool({
      description: "Search for students by name.",
      inputSchema: z.object({ query: z.string() }),
      effect: "read",
      execute: ({ query }) => STUDENTS.filter(({ name }) => has(name, query)),
    }),
    get_grades: tool({
      description: "Get the courses that a student took, with the points earned.",
      inputSchema: z.object({ student_id: z.int() }),
      effect: "read",
      execute: ({ student_id }) => GRADES[student_id] ?? fail("No such student."),
    }),
    list_courses: tool({
      description: "List the code and title of every course.",
      inputSchema: z.object({}),
      effect: "read",
      execute: () => COURSES.map(({ code, title }) => ({ code, title })),
    }),
    get_course: tool({
      description: "Get a course's title, teacher and room.",
      inputSchema: z.object({ code: z.string() }),
      effect: "read",
      execute: ({ code }) => course(code),
    }),
    enroll: tool({
      description: "Enroll a student in a course.",
      inputSchema: z.object({ student_id: z.int(), course_code: z.string() }),
      effect: "write",
      execute: ({ student_id, course_code }) =>
        GRADES[student_id] ? { enrolled: course(course_code).title } : fail("No such student."),
    }),
    send_email: tool({
      description: "Send an email.",
      inputSchema: z.object({ to: z.string(), body: z.string() }),
      effect: "write",
      execute: () => "Sent.",
    }),
  }),
  tasks: [
    task("How many points did Kofi Mensah get?", says(/67/)),
    task("In which room is Jazz History taught?", says(/A3/)),
    task("Who taught the course that Lena Fischer took?", says(/Adeyemi/)),
    task("Enroll Kofi Mensah in Volcanoes.", called("enroll", /5282/, /GEO-210/)),
    task("Email Lena Fischer that her transcript is ready.", called("send_email", /lfis@/)),
    task("Translate 'thank you' into French.", says(/merci/i), noCalls),
  ],
};

/** Unrelated tool sets, each with tasks whose `check` says whether a run solved them. */
export const suites = [files, clinic, operations, campus];
