// The held-out tasks for the local model: written before any tuning, and never looked at while tuning.
// Each task gets fresh tools, so one task's writes cannot help another.
import { z } from "zod";
import { ToolError, tool } from "../../src/index.ts";
import { called, has, noCalls, says, task } from "./checks.ts";

function found<T>(value: T | undefined, advice: string): T {
  if (value === undefined) throw new ToolError(advice);
  return value;
}

const books = [
  { bookId: "B-2207", title: "The Salt Orchard", author: "Ines Carvalho" },
  { bookId: "B-5931", title: "Winter Arithmetic", author: "Pavel Drozd" },
  { bookId: "B-8410", title: "A Map of Small Rivers", author: "Noor Haddad" },
];
const copies: Record<string, { branchId: string; onShelf: boolean; dueBack?: string }> = {
  "B-2207": { branchId: "BR-4", onShelf: true },
  "B-5931": { branchId: "BR-9", onShelf: false, dueBack: "2031-03-18" },
  "B-8410": { branchId: "BR-9", onShelf: true },
};
const branches: Record<string, object> = {
  "BR-4": { name: "Harbour Library", street: "12 Quay Lane", closesAt: "19:30" },
  "BR-9": { name: "Hillside Library", street: "88 Fern Road", closesAt: "17:15" },
};
const members = [{ memberId: "M-6604", name: "Ravi Menon", email: "ravi@mail.example" }];

const library = {
  name: "library",
  instructions: "You help the visitors of a city's public libraries.",
  tools: () => ({
    search_catalogue: tool({
      description: "Find books by words of the title or the author.",
      inputSchema: z.object({ query: z.string() }),
      effect: "read",
      execute: ({ query }) => books.filter((book) => has(`${book.title} ${book.author}`, query)),
    }),
    get_availability: tool({
      description: "Which branch holds a book, and whether it is on the shelf.",
      inputSchema: z.object({ bookId: z.string() }),
      effect: "read",
      execute: ({ bookId }) => found(copies[bookId], "No such book id. Search the catalogue first."),
    }),
    get_branch: tool({
      description: "A branch's name, address and closing time.",
      inputSchema: z.object({ branchId: z.string() }),
      effect: "read",
      execute: ({ branchId }) => found(branches[branchId], "No such branch id."),
    }),
    find_member: tool({
      description: "Find a member by email address.",
      inputSchema: z.object({ email: z.string() }),
      effect: "read",
      execute: ({ email }) =>
        found(
          members.find((member) => member.email === email),
          "No member has that address.",
        ),
    }),
    place_hold: tool({
      description: "Reserve a book for a member.",
      inputSchema: z.object({ bookId: z.string(), memberId: z.string() }),
      execute: ({ bookId, memberId }) => {
        found(copies[bookId], "No such book id. Search the catalogue first.");
        if (memberId !== "M-6604") throw new ToolError("No such member id. Find the member first.");
        return { holdNumber: "H-77152" };
      },
    }),
  }),
  tasks: [
    task("Who wrote The Salt Orchard?", says(/Carvalho/)),
    task("When is Winter Arithmetic due back?", says(/2031-03-18|March 18|18 March/i)),
    task("What is the street address of the branch that has The Salt Orchard?", says(/12 Quay Lane/i)),
    task("At what time does the branch holding Noor Haddad's book close?", says(/17:15|5:15/)),
    task("Reserve Winter Arithmetic for me. My email is ravi@mail.example.", called("place_hold", /B-5931/, /M-6604/)),
    task("Thanks, that is all for today!", noCalls),
  ],
};

const stations: Record<string, string> = { aldmoor: "ALM", brightsea: "BSE", corvale: "CVL" };
const trains = [
  { trainNo: "IC 418", from: "ALM", to: "BSE", departs: "08:42" },
  { trainNo: "RE 73", from: "BSE", to: "CVL", departs: "14:05" },
];
const running: Record<string, object> = {
  "IC 418": { platform: 11, delayMinutes: 0, secondClassEuros: 38.5 },
  "RE 73": { platform: 3, delayMinutes: 25, secondClassEuros: 12.9 },
};
const bookings: Record<string, object> = {
  QX7RT2: { passenger: "Ada Okafor", trainNo: "RE 73", seat: "41C" },
  LM3WP9: { passenger: "Jon Eide", trainNo: "IC 418", seat: "07A" },
};

const railway = {
  name: "railway",
  instructions: "You are a railway's travel assistant. Keep your answers short.",
  tools: () => ({
    stationCode: tool({
      description: "The three-letter code of a town's station.",
      inputSchema: z.object({ town: z.string() }),
      effect: "read",
      execute: ({ town }) => found(stations[town.toLowerCase()], "No station in that town."),
    }),
    nextTrain: tool({
      description: "The next train between two stations, given by their codes.",
      inputSchema: z.object({ fromCode: z.string(), toCode: z.string() }),
      effect: "read",
      execute: ({ fromCode, toCode }) =>
        found(
          trains.find((train) => train.from === fromCode && train.to === toCode),
          "No train found. Look up both station codes with stationCode.",
        ),
    }),
    trainDetails: tool({
      description: "A train's platform, delay and fare.",
      inputSchema: z.object({ trainNo: z.string() }),
      effect: "read",
      execute: ({ trainNo }) => found(running[trainNo], "No such train number."),
    }),
    getBooking: tool({
      description: "A booking, by its reference.",
      inputSchema: z.object({ reference: z.string() }),
      effect: "read",
      execute: ({ reference }) => found(bookings[reference], "No such booking."),
    }),
  }),
  tasks: [
    task("Which seat do I have? My booking is LM3WP9.", says(/07A/)),
    task("Is my train late? The booking reference is QX7RT2.", says(/25/)),
    task("Which platform does the train in booking LM3WP9 leave from?", says(/\b11\b/)),
    task("When does the next train from Aldmoor to Brightsea leave?", says(/0?8:42/)),
    task("How much is a ticket on the next train from Brightsea to Corvale?", says(/12[.,]90?/)),
    task("What does the word 'platform' mean at a station? One sentence, please.", noCalls),
  ],
};

const devices = [
  { device_id: "dev_91a", room: "kitchen", kind: "light" },
  { device_id: "dev_27f", room: "bedroom", kind: "thermostat" },
  { device_id: "dev_c40", room: "garage", kind: "door" },
  { device_id: "dev_e65", room: "study", kind: "thermostat" },
];
const readings: Record<string, object> = {
  dev_91a: { power: "on", brightness: 80 },
  dev_27f: { celsius: 17.5, target: 18 },
  dev_c40: { position: "open", battery_percent: 34 },
  dev_e65: { celsius: 22.5, target: 21 },
};
const known = (id: string) => found(readings[id], "Unknown device_id. Use list_devices to get the ids.");

const home = {
  name: "home",
  instructions: "You control the devices in the user's house.",
  tools: () => ({
    list_devices: tool({
      description: "List the devices in a room.",
      inputSchema: z.object({ room: z.enum(["kitchen", "bedroom", "garage", "study"]) }),
      effect: "read",
      execute: ({ room }) => devices.filter((device) => device.room === room),
    }),
    read_device: tool({
      description: "Read a device's current state.",
      inputSchema: z.object({ device_id: z.string() }),
      effect: "read",
      execute: ({ device_id }) => known(device_id),
    }),
    switch_power: tool({
      description: "Switch a device on or off.",
      inputSchema: z.object({ device_id: z.string(), power: z.enum(["on", "off"]) }),
      execute: ({ device_id, power }) => known(device_id) && { power },
    }),
    set_temperature: tool({
      description: "Set a thermostat's target, in degrees Celsius.",
      inputSchema: z.object({ device_id: z.string(), celsius: z.number() }),
      execute: ({ device_id, celsius }) => known(device_id) && { target: celsius },
    }),
  }),
  tasks: [
    task("How warm is it in the bedroom?", says(/17\.5/)),
    task("Turn off the kitchen light.", called("switch_power", /dev_91a/, /"off"/)),
    task("Set the study to 19 degrees.", called("set_temperature", /dev_e65/, /:19\b/)),
    task("How much battery does the garage door have left?", says(/34/)),
    task("Tell me the current temperatures of both the bedroom and the study.", says(/17\.5/, /22\.5/)),
    task("Good morning! Who am I talking to?", noCalls),
  ],
};

const parts = [
  { sku: "SKU-10482", name: "brass hinge", supplierId: 61 },
  { sku: "SKU-33917", name: "oak dowel", supplierId: 74 },
  { sku: "SKU-72055", name: "steel bracket", supplierId: 61 },
];
const stock: Record<string, object> = {
  "SKU-10482": { units: 1260, aisle: "F7" },
  "SKU-33917": { units: 43, aisle: "K2" },
  "SKU-72055": { units: 518, aisle: "D9" },
};
const suppliers: Record<number, object> = {
  61: { company: "Ferrum Works", contact: "orders@ferrum.example", leadTimeDays: 16 },
  74: { company: "Timberline Ltd", contact: "sales@timberline.example", leadTimeDays: 9 },
};

const warehouse = {
  name: "warehouse",
  instructions: "You assist the staff of a furniture maker's warehouse. Use the tools for facts.",
  tools: () => ({
    lookup_part: tool({
      description: "Look up a part by its name.",
      inputSchema: z.object({ name: z.string() }),
      effect: "read",
      execute: ({ name }) =>
        found(
          parts.find((part) => has(name, part.name) || has(part.name, name)),
          "No part has that name.",
        ),
    }),
    stock_level: tool({
      description: "The units in stock of a SKU, and their aisle.",
      inputSchema: z.object({ sku: z.string() }),
      effect: "read",
      execute: ({ sku }) => found(stock[sku], "Unknown SKU. Get it from lookup_part."),
    }),
    supplier_info: tool({
      description: "A supplier's company name, contact and lead time.",
      inputSchema: z.object({ supplierId: z.number().int() }),
      effect: "read",
      execute: ({ supplierId }) => found(suppliers[supplierId], "Unknown supplier id. Get it from lookup_part."),
    }),
    create_purchase_order: tool({
      description: "Order more units of a SKU.",
      inputSchema: z.object({ sku: z.string(), quantity: z.number().int() }),
      execute: ({ sku }) => found(stock[sku], "Unknown SKU. Get it from lookup_part.") && { purchaseOrder: "PO-9026" },
    }),
  }),
  tasks: [
    task("How many oak dowels do we have?", says(/\b43\b/)),
    task("In which aisle are the steel brackets?", says(/D9/)),
    task("Which company supplies the brass hinge?", says(/Ferrum/)),
    task(
      "Order 300 oak dowels, and tell me the order number.",
      called("create_purchase_order", /33917/, /:300\b/),
      says(/9026/),
    ),
    task("For the steel bracket, give me the stock and the supplier's lead time.", says(/518/, /\b16\b/)),
    task(
      "If fewer than 100 oak dowels are in stock, order 500 more.",
      called("stock_level", /33917/),
      called("create_purchase_order", /33917/, /:500\b/),
    ),
  ],
};

export const suites = [library, railway, home, warehouse];
