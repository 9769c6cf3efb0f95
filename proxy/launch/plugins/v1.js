// OpenCode 1 calls this once for each folder that it opens.
import { checkFolder } from "./folder.js";

export default async ({ directory }, options) => ({
  "chat.params": () => checkFolder(options, directory),
});
