// OpenCode 2 reads a project's config again whenever it changes, and a session can move to another
// project. zdrgate checks a folder only once, so this keeps each later request on course.
import { checkFolder } from "../folder.js";

export default {
  id: "zdrgate",
  async setup({ session, location, options }) {
    await session.hook("model.request", async (request) => {
      request.baseURL = `${options.url}/v1`;
      await checkFolder(options, location.directory);
    });
  },
};
