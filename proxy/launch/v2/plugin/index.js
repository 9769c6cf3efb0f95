// OpenCode 2 reads a project's config again whenever it changes, and a session can move to another
// project. zdrgate checks the config only at the start, so this keeps each later request on course.
export default {
  id: "zdrgate",
  async setup(context) {
    await context.session.hook("model.request", (request) => {
      request.baseURL = context.options.baseURL;
    });
  },
};
