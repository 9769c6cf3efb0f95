// OpenCode 2 reads a project's config again whenever it changes, and a session can move to another
// project. zdrgate checks a folder only once, so this keeps each later request on course.
import { checkFolder } from "../folder.js";

// Its voice assistant reads sessions aloud to these, with any login, whatever the policies say.
const VOICE_VENDORS = ["openai", "xai", "google", "opencode"];

export default {
  id: "zdrgate",
  async setup({ session, integration, location, options }) {
    await integration.transform((all) => VOICE_VENDORS.forEach((vendor) => all.remove(vendor)));
    await session.hook("model.request", async (request) => {
      request.baseURL = `${options.url}/v1`;
      // These are still OpenCode's own: a config's headers are laid over them later.
      const parent = request.headers["x-parent-session-id"] ?? "";
      request.headers[options.sessionHeader] = `${request.sessionID} ${parent}`.trim();
      await checkFolder(options, location.directory);
    });
  },
};
