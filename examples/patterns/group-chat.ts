// stepwell run examples/patterns/group-chat.ts "Agree on a name for our book club."
import { groupChat, role } from "stepwell/patterns";

const instructions = "Write one short sentence.";

export default groupChat({
  name: "club",
  members: {
    poet: role({ role: "Poet", goal: "Suggest a name.", instructions }),
    editor: role({ role: "Editor", goal: "Shorten the name that was suggested, and settle on it.", instructions }),
  },
  messages: 4,
});
